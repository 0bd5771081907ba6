import json
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest

from tests.sdk.support import NOW, context
from workfile_celery.plan import types
from workfile_celery.sdk import ActionError, Connector, Item
from workfile_celery.sdk.connector import declarations_of


class Poller:
    """Keeps the cursor as a store does."""

    def __init__(self, function, **config):
        shop = Connector("shop")
        shop.poll(function)
        (self.poll,) = declarations_of(shop).polls.values()
        self.config, self.cursor = {"interval": "PT1M"} | config, None

    def __call__(self):
        items, cursor = self.poll.call(context(), self.config, self.cursor)
        self.cursor = json.loads(json.dumps(cursor))
        return [item.payload for item in items]


def paged(source, size):
    def new(ctx, cursor: int | None, status: str = "paid") -> tuple[list[int], int]:
        page = source[cursor or 0 :][:size]
        return page, (cursor or 0) + len(page)

    return new


def test_a_poll_has_a_manifest_with_the_standard_configuration():
    manifest = Poller(paged([], 1)).poll.manifest
    assert (manifest.name, manifest.kind, manifest.binding, manifest.payload) == (
        "shop.new",
        "poll",
        "item",
        types.INT,
    )
    defaults = {name: field.default for name, field in manifest.config.fields.items()}
    assert defaults == {"status": "paid", "interval": "PT1M", "take_existing": False}


@pytest.mark.parametrize("existing", [0, 3, 10, 25])
def test_a_first_poll_starts_from_now_however_many_pages_exist(existing):
    source = list(range(existing))
    poll = Poller(paged(source, 10))
    assert poll() == poll() == []
    source += [100, 101]
    assert (poll(), poll()) == ([100, 101], [])


def test_a_first_poll_can_take_what_exists():
    poll = Poller(paged([1, 2, 3], 2), take_existing=True)
    assert (poll(), poll(), poll()) == ([1, 2], [3], [])


def test_a_source_that_lists_everything_yields_each_id_once_even_without_a_cursor():
    source = list(range(3000))

    async def listing(ctx, cursor: None) -> tuple[list[Item[int]], None]:
        return [Item(n, id=str(n)) for n in source], None

    poll = Poller(listing)
    assert poll() == poll() == []
    kept, source[:] = source[:], []
    assert poll() == []
    source += [*kept, 5000, 5000]
    assert (poll(), poll()) == ([5000], [])


def test_an_item_that_arrives_during_the_first_poll_of_a_full_listing_is_kept():
    source = [1, 2, 3]

    def listing(ctx, cursor: int | None) -> tuple[list[Item[int]], int]:
        if cursor == 1:
            source[3:] = [4]
        return [Item(n, id=str(n)) for n in source], (cursor or 0) + 1

    poll = Poller(listing)
    assert (poll(), poll()) == ([], [4])


def test_the_cursor_stays_bounded():
    def counting(ctx, cursor: int | None) -> tuple[list[Item[int]], int]:
        start = cursor or 0
        return [Item(n, id=str(n)) for n in range(start, start + 500)], start + 500

    poll = Poller(counting, take_existing=True)
    sizes = [len(poll()) and len(json.dumps(poll.cursor)) for _ in range(10)]
    assert sizes[-1] == sizes[6] > 0


def test_a_function_that_takes_the_flag_finds_the_present_itself_and_gets_a_typed_cursor():
    def since(ctx, cursor: datetime | None, take_existing: bool = False) -> tuple[list[str], datetime]:
        return [repr(cursor and cursor - NOW)], NOW + timedelta(days=1)

    poll = Poller(since, take_existing=False)
    assert (poll(), poll()) == (["None"], [repr(timedelta(days=1))])


def test_a_source_without_end_is_reported_rather_than_skipped_for_ever():
    def endless(ctx, cursor: int | None) -> tuple[list[int], int]:
        return [1], (cursor or 0) + 1

    with pytest.raises(ActionError, match="take_existing") as caught:
        Poller(endless)()
    assert caught.value.code == "poll.backlog"


def test_faulty_polls_are_refused():
    def no_cursor(ctx, status: str) -> tuple[list[int], int]: ...
    def no_pair(ctx, cursor: Any) -> list[int]: ...
    def forgets(ctx, cursor: Any) -> tuple[list[int], int]:
        return [1, 2]

    with pytest.raises(TypeError, match="second parameter must be `cursor`"):
        Poller(no_cursor)
    with pytest.raises(TypeError, match="must be annotated to return"):
        Poller(no_pair)
    with pytest.raises(ActionError, match="a list of items and a cursor"):
        Poller(forgets)()
    assert [name for name, _ in Poller(forgets).poll.inputs.objections({"interval": "0s"})] == ["interval"]


def _holding_itself():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize(
    ("odd", "shown", "cause"),
    [
        (float("nan"), "nan", "NaN"),
        (Decimal("Infinity"), "Infinity", "cannot be NaN or infinite"),
        ({1: b"x"}, {"1": "b'x'"}, "keys must be strings"),
        ("cut \ud83d", "cut \\ud83d", "not valid Unicode"),
        (_holding_itself(), ["...", "..."], "holds itself"),
    ],
    ids=range(5),
)
def test_an_item_that_json_cannot_hold_has_a_problem_and_a_likeness(odd, shown, cause):
    def listing(ctx, cursor: None) -> tuple[list[Any], None]:
        return [1, {"odd": odd, "n": 2}, 3], None

    items, _ = Poller(listing).poll.call(context(), {"take_existing": True}, None)
    assert [item.payload for item in items] == [1, {"odd": shown, "n": 2}, 3]
    assert (items[0].problem, items[1].is_whole) == (None, False) and cause in items[1].problem


def test_an_item_comes_again_once_it_is_put_right_but_not_when_it_goes_wrong():
    source = {"old": float("nan")}

    def listing(ctx, cursor: None) -> tuple[list[Item[float]], None]:
        return [Item(value, id) for id, value in source.items()], None

    poll = Poller(listing)
    assert poll() == []
    source.update(old=1, new=float("inf"))
    assert (poll(), poll()) == (["inf"], [])
    source["new"] = 2
    assert poll() == [2]
    source["new"] = float("inf")
    assert poll() == []
    source["new"] = 2
    assert poll() == []
