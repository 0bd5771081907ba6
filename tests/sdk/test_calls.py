import asyncio
import enum
import multiprocessing
import os
import pickle
import signal
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any

import pydantic
import pytest

from tests.sdk.support import bind, call, context
from workfile_celery.plan import types
from workfile_celery.sdk import SCHEMA_REGION, SENSITIVE, ActionError


class Size(enum.Enum):
    SMALL = "small"


@dataclass
class Parcel:
    size: Size
    due: datetime
    kilos: float = 1.0

    def __post_init__(self):
        if self.kilos < 0:
            raise ValueError("kilos cannot be negative")


class Card(pydantic.BaseModel):
    holder_name: str = pydantic.Field(alias="holderName")
    number: Annotated[str, SENSITIVE] = pydantic.Field(min_length=16)
    expires: datetime | None = None


class Tags(pydantic.RootModel[list[str]]):
    pass


class Interrupt(BaseException):
    pass


def test_arguments_arrive_as_their_annotated_types_and_the_result_returns_as_json():
    def ship(ctx, parcels: list[Parcel], within: timedelta, either: Parcel | int) -> dict[str, Any]:
        assert parcels == [Parcel(Size.SMALL, datetime(2026, 1, 1, 8, tzinfo=UTC), 2.0)]
        assert type(parcels[0].kilos) is float and either == parcels[0]
        return {"parcels": tuple(parcels), "at": (parcels[0].due + within).astimezone(timezone(within))}

    parcel = {"size": "small", "due": "2026-01-01T09:00:00+01:00", "kilos": 2}
    assert call(bind(ship), parcels=[parcel], within="1h30m", either=parcel) == {
        "parcels": [{"size": "small", "due": "2026-01-01T08:00:00Z", "kilos": 2}],
        "at": "2026-01-01T09:30:00Z",
    }


def test_an_action_can_change_neither_its_callers_data_nor_a_result_that_it_gave():
    kept = [9007199254740993]

    def meddle(ctx, data: Any, rows: list[dict[str, Any]]) -> Any:
        data["a"].clear()
        rows[0]["b"].clear()
        return kept

    arguments = {"data": {"a": [1]}, "rows": [{"b": [2]}]}
    result = bind(meddle).call(context(), arguments)
    kept.clear()
    assert arguments == {"data": {"a": [1]}, "rows": [{"b": [2]}]}
    assert result == [9007199254740993]


def test_the_added_schema_argument_does_not_reach_the_function():
    def fetch(ctx) -> Annotated[Any, SCHEMA_REGION]:
        return 1

    assert call(bind(fetch), schema="Order") == 1


def test_pydantic_models_work_by_their_aliases():
    def save(ctx, card: Card, tags: Tags, pin: pydantic.SecretStr) -> Card:
        assert (card.holder_name, tags.root, pin.get_secret_value()) == ("Ann", ["a"], "1234")
        return card

    action = bind(save)
    card = {"holderName": "Ann", "number": "4" * 16}
    assert call(action, card=card, tags=["a"], pin="1234") == card | {"expires": None}
    secret = types.Refined(types.STRING, sensitive=True)
    assert action.manifest.output.fields["number"].type == action.manifest.input.fields["pin"].type == secret


def test_a_value_that_a_constructor_refuses_is_an_input_error_that_does_not_quote_it():
    def save(ctx, card: Card | None = None, parcel: Parcel | None = None):
        pytest.fail("The action must not run.")

    with pytest.raises(ActionError, match="number: String should have at least 16") as caught:
        call(bind(save), card={"holderName": "Ann", "number": "424242"})
    assert caught.value.code == "action.input" and "424242" not in caught.value.message
    with pytest.raises(ActionError, match="kilos cannot be negative"):
        call(bind(save), parcel={"size": "small", "due": "2026-01-01T00:00:00Z", "kilos": -1})


def endless():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ({1}, "Python set"),
        (bytearray(b"x"), "Python bytearray"),
        ({1: 2}, "keys must be strings"),
        (float("nan"), "NaN"),
        (Decimal("NaN"), "cannot be NaN"),
        (Decimal("1e999999999"), "at most 1,000 digits"),
        (endless(), "holds itself"),
        (pydantic.SecretStr("x"), "Python SecretStr"),
    ],
)
def test_a_result_that_is_not_json_is_an_output_error(result, cause):
    with pytest.raises(ActionError, match=cause) as caught:
        bind(lambda ctx: result, name="give").call(context(), {})
    assert (caught.value.code, caught.value.retryable) == ("action.output", False)


def test_a_result_is_converted_but_not_validated():
    def give(ctx) -> int:
        return "seven"

    assert bind(give).call(context(), {}) == "seven"


def test_an_action_error_normalises_its_wait_and_its_details():
    error = pickle.loads(pickle.dumps(ActionError("a.b", "No.", True, 1.5, {"size": Size.SMALL})))
    assert (error.retry_after, error.details, str(error)) == (
        timedelta(seconds=1.5),
        {"size": "small"},
        "No.",
    )
    assert ActionError("a.b", "No.", retry_after=-3).retry_after == timedelta(0)
    assert ActionError("a.b", "No.", retry_after=float("inf")).retry_after == timedelta(days=365)
    odd = ActionError("a.b", "No.", details=object())
    assert (odd.code, odd.details) == ("a.b", None) and "details were dropped" in odd.message


def test_an_emitted_payload_becomes_json_and_the_connection_stays_out_of_repr():
    emitted = []
    ctx = context(emit=lambda *event: emitted.append(event), connection={"token": "hunter2"})
    ctx.emit("due", {"in": timedelta(days=1)})
    assert emitted == [("due", {"in": "P1D"})]
    assert "hunter2" not in repr(ctx)


async def which_loop(ctx) -> int:
    await asyncio.sleep(0)
    return id(asyncio.get_running_loop())


def test_async_actions_share_one_loop_that_outlives_their_errors():
    async def refuse(ctx):
        raise ActionError("shop.no", "No.")

    async def leave(ctx):
        raise SystemExit

    async def cancel(ctx):
        raise asyncio.CancelledError

    first = call(bind(which_loop))
    for function, raised in [(refuse, ActionError), (leave, SystemExit), (cancel, RuntimeError)]:
        with pytest.raises(raised):
            call(bind(function))
    assert call(bind(which_loop)) == first


def test_async_actions_work_in_a_forked_child():
    call(bind(which_loop))
    child = multiprocessing.get_context("fork").Process(target=call, args=[bind(which_loop)], daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0


@pytest.fixture
def interrupt():
    def handler(number, frame):
        raise Interrupt

    previous = signal.signal(signal.SIGUSR1, handler)
    yield lambda: os.kill(os.getpid(), signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


def test_a_signal_interrupts_and_cancels_an_async_action(interrupt):
    cleaned_up = threading.Event()

    async def hang(ctx):
        try:
            interrupt()
            await asyncio.Event().wait()
        finally:
            cleaned_up.set()

    with pytest.raises(Interrupt):
        call(bind(hang))
    assert cleaned_up.wait(10)


def test_an_interrupted_action_that_blocks_the_loop_does_not_hold_up_the_next(interrupt):
    release = threading.Event()

    async def block(ctx):
        interrupt()
        release.wait()

    first = call(bind(which_loop))
    with pytest.raises(Interrupt):
        call(bind(block))
    assert call(bind(which_loop)) != first
    release.set()
