"""Decimals, uuids and dates in test files, and in tests in Python."""

import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.client.support import client_of
from workfile_celery.testing import Tester

TILL = """
from datetime import date
from decimal import Decimal
from typing import Any, TypedDict
from uuid import UUID
from workfile_celery.sdk import Connector, Context

till = Connector("till", version="1.0.0")

class Quote(TypedDict):
    price: Decimal
    id: UUID
    day: date

@till.action(effect="read")
def quote(ctx: Context, most: Decimal) -> Quote: ...

@till.action(effect="read")
def legacy(ctx: Context) -> Any: ...
"""
FLOW = """
inputs: {most: {type: decimal, required: true}}
steps:
  - quote: {till.quote: {most: "{{ inputs.most }}"}}
  - legacy: {till.legacy: {}}
outputs:
  total: "{{ quote.price * 3 }}"
  id: "{{ quote.id }}"
  day: "{{ quote.day }}"
  legacy: "{{ legacy }}"
"""
ID = uuid.UUID("123e4567-e89b-12d3-a456-426614174000")
QUOTE = {"price": Decimal("19.90"), "id": ID, "day": date(2026, 1, 31)}


@pytest.fixture
def till(empty):
    empty.write("till.py", TILL)
    empty.write("workfile.toml", 'connectors = ["till.py"]')
    empty.write("flow.yaml", FLOW)
    return empty


def faults(till, price="19.90", legacy="null", total="59.70", got="null"):
    quote = f"{{price: {price}, id: {ID.hex.upper()}, day: 2026-01-31}}"
    case = f"""
      inputs: {{most: 12345678901234567.89}},
      mocks: {{quote: {{returns: {quote}}}, legacy: {{returns: {legacy}}}}},
      expect: {{
        outputs: {{total: {total}, id: {{$matches: ^123e}}, day: 2026-01-31, legacy: {got}}},
        calls: {{quote: [{{most: 12345678901234567.89}}]}} }}
    """
    return [message for _, message in till.faults(FLOW, " ".join(case.split()))]


@pytest.mark.parametrize("price", ["19.90", '"19.90"'])
@pytest.mark.parametrize("total", ["59.70", "59.7", '"59.70"', "{$typed: {decimal: 59.70}}"])
def test_a_file_gives_decimals_as_numbers_or_as_text(till, price, total):
    assert faults(till, price=price, total=total) == []


def test_a_difference_beyond_a_floats_digits_is_reported(till):
    [message] = faults(till, total="59.700000000000000001")
    assert message == 'outputs.total is "59.70", not 59.700000000000000001.'


def test_a_value_is_given_a_type_where_none_is_declared(till):
    typed = "{$typed: {decimal: 1.10}}"
    assert faults(till, legacy=typed, got=typed) == faults(till, legacy=typed, got="1.1") == []
    [message] = faults(till, legacy='"1.10"', got=typed)
    assert message == 'outputs.legacy is "1.10", not {"$typed": {"decimal": "1.10"}}.'


@pytest.mark.parametrize("place", ["legacy", "got"])
@pytest.mark.parametrize(
    "written", ["{decimal: much}", "{decmal: 1}", "1", "{date: [1]}", "{timestamp: soon}"]
)
def test_a_type_that_cannot_be_read_is_a_fault(till, place, written):
    [message] = faults(till, **{place: f"{{$typed: {written}}}"})
    assert message.startswith("`$typed` cannot be read")


def test_python_gives_and_gets_its_own_types(till):
    mocks = {"quote": lambda most: QUOTE | {"price": most / 2}, "legacy": {"returns": [ID]}}
    result = Tester().run("flow.yaml", inputs={"most": Decimal("39.80")}, mocks=mocks)
    assert result.outputs == {"total": Decimal("59.70"), "id": ID, "day": QUOTE["day"], "legacy": [ID]}
    assert result.calls("quote") == [{"most": Decimal("39.80")}]


def test_a_float_is_refused_for_a_decimal_as_it_is_for_real(till):
    assert Tester().run("flow.yaml", inputs={"most": 19.9}).status == "rejected"
    with pytest.raises(AssertionError, match="could not return this"):
        Tester().run("flow.yaml", mocks={"quote": {"returns": QUOTE | {"price": 19.9}}})


@pytest.mark.parametrize("source", ["redis", "history"])
def test_a_real_run_becomes_a_test_that_keeps_its_types(shared, source):
    path = shared.write("""
        inputs: {price: {type: decimal, required: true}, day: date, loose: json}
        steps:
          - echo: {bank.echo: {value: "{{ inputs.loose }}"}}
        outputs: {total: "{{ echo.sum * 3 + inputs.price }}", day: "{{ inputs.day }}", echo: "{{ echo }}"}
    """)
    loose = {
        "sum": Decimal("1.10"),
        "text": "1.10",
        "id": ID,
        "at": datetime(2026, 1, 1, tzinfo=UTC),
        "raw": b"x",
    }
    with client_of(shared, "blocking") as client:
        run = client.start(path, {"price": Decimal("19.90"), "day": QUOTE["day"], "loose": loose})
        assert run.result(40)["total"] == Decimal("23.20")
    history = shared.root / f"{run.id}.jsonl"
    history.write_text(shared.cli("history", run.id).stdout)
    made = shared.cli("test", "--from-run", run.id if source == "redis" else str(history), str(path))
    assert made.returncode == 0, made.stdout + made.stderr
    [written] = shared.root.glob(f"{path.stem}.*.test.yaml")
    assert "price: '19.90'" in written.read_text()
    assert "decimal: '1.10'" in written.read_text()
