"""Decimals, uuids and dates in expressions, whether their types are declared or only known to the run."""

import decimal
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import pytest

from tests.support.expressions import environment, run
from workfile_celery.expressions.checker import check_expression
from workfile_celery.plan import types
from workfile_celery.plan.typed import to_python
from workfile_celery.plan.values import Fault, Secret
from workfile_celery.sdk.plain import to_plain

ID = UUID("123e4567-e89b-12d3-a456-426614174000")
AT = datetime(2026, 1, 1, tzinfo=UTC)
DECLARED = {
    "price": (types.DECIMAL, Decimal("19.90")),
    "fee": (types.DECIMAL, Decimal("2.5")),
    "prices": (types.ListOf(types.DECIMAL), [Decimal("10"), Decimal("9.90"), Decimal("9.9")]),
    "none": (types.ListOf(types.DECIMAL), []),
    "maybe": (types.nullable(types.DECIMAL), None),
    "joined": (types.DECIMAL, 1),
    "n": (types.INT, 3),
    "ratio": (types.NUMBER, 1.5),
    "s": (types.STRING, "19.90"),
    "id": (types.UUID, ID),
    "due": (types.DATE, date(2026, 3, 1)),
    "at": (types.JSON, AT),
    "later": (types.JSON, AT + timedelta(milliseconds=500)),
    "spans": (types.JSON, [timedelta(hours=10), timedelta(hours=9)]),
}
VALUES = {name: to_plain(value) for name, (_, value) in DECLARED.items()}
TYPED = environment({name: declared for name, (declared, _) in DECLARED.items()})
UNTYPED = environment(dict.fromkeys(DECLARED, types.JSON))


def value(text, env=TYPED, **more):
    return to_python(run(text, VALUES | to_plain(more), env))


@pytest.mark.parametrize("env", [TYPED, UNTYPED], ids=["typed", "json"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price * n", Decimal("59.70")),
        ("n - price + fee", Decimal("-14.40")),
        ("price / 2", Decimal("9.95")),
        ("n / fee", Decimal("1.2")),
        ("-price % 3", Decimal("-1.90")),
        ("abs(-price)", Decimal("19.90")),
        ("-price * 0", Decimal("0.00")),
        ("[round(fee), floor(-fee), ceil(fee), int(-fee)]", [3, -3, 3, -2]),
        ("round(price, -1)", Decimal("20")),
        ("round(fee, 0, 'half_even')", Decimal("2")),
        ("number(price)", 19.9),
        ("decimal(ratio) * price", Decimal("29.850")),
        ("decimal(s) == price", True),
        ("sum(prices)", Decimal("29.80")),
        ("[min(prices), max(prices), max(fee, price)]", [Decimal("9.90"), Decimal("10"), Decimal("19.90")]),
        ("sort(prices)", [Decimal("9.90"), Decimal("9.9"), Decimal("10")]),
        ("prices.sort_by(x, -x)[0]", Decimal("10")),
        ("unique(prices)", [Decimal("10"), Decimal("9.90")]),
        ("keys(prices.group_by(x, x))", ["10", "9.90"]),
        ("[price > fee, fee < n, price == '19.9', 10 in prices, n in prices]", [True] * 4 + [False]),
        ("string(price) + ' EUR'", "19.90 EUR"),
        ("to_json({a: price, b: due})", '{"a":"19.90","b":"2026-03-01"}'),
        ("'#' + upper(slice(id, 0, 4)) + due", "#123E2026-03-01"),
        ("[len(id), {'2026-03-01': 7}[due]]", [36, 7]),
        ("id == '123E4567E89B12D3A456426614174000'", True),
        ("due < '2026-10-01' && due in ['2026-03-01']", True),
        ("max(due, date('2026-04-01'))", date(2026, 4, 1)),
        ("uuid(string(id))", ID),
    ],
)
def test_it_gives_the_same_with_and_without_declared_types(text, expected, env):
    assert repr(value(text, env)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price * 0.10", "1.9900"),
        ("price + -0.10000000000000000001", "19.79999999999999999999"),
        ("sum([price, 0.10, n])", "23.00"),
        ("sum(none)", "0"),
        ("maybe ?? 0.00", "0.00"),
        ("maybe ?? n", "3"),
        ("joined / 4", "0.25"),
        ("round(joined, 2)", "1.00"),
        ("decimal(19.90)", "19.90"),
        ("price + json(s)", "39.80"),
        ("decimal(1) / 1024 / 1024 / 1024 / 1024 / 1024", "8.8817841970012523233890533447265625E-16"),
    ],
)
def test_literals_and_ints_beside_a_decimal_are_exact(text, expected):
    assert repr(value(text)) == repr(Decimal(expected))


def test_a_literal_compares_exactly():
    assert value("price == 19.9 && price in [1.5, 19.90] && price < 19.900000000000000001")


MIXTURES = ["price * ratio", "ratio + price", "price < ratio", "price == ratio", "ratio in prices"]
MIXTURES += ["max(price, ratio)", "sum([price, ratio])", "sort([ratio, price])"]


@pytest.mark.parametrize("text", MIXTURES)
def test_a_decimal_never_meets_a_float(text):
    assert [problem.code for problem in check_expression(text, TYPED).problems] == ["document.type"]
    with pytest.raises(Fault, match="cannot mix a decimal with a number"):
        value(text, UNTYPED)


@pytest.mark.parametrize("text", ["price * json(ratio)", "json(price) * 1.5", "unique([price, ratio])"])
def test_nor_where_only_the_run_can_tell(text):
    with pytest.raises(Fault, match="not exact"):
        value(text)


@pytest.mark.parametrize(
    "text",
    [
        *["'1' + 1", "'1.5' * 2", "round('1.5')", "1 < '2'", "price + ' EUR'", "upper(price)", "price + s"],
        *["n > 1 ? price : ratio", "id == 'abc'", "due < '2026-3-1'", "due == '2026-02-30'", "due + 1d"],
        *["round(price, 2, 'bankers')", "decimal('1e9999')", "decimal('NaN')", "decimal('1,000')"],
    ],
)
def test_what_the_checker_refuses(text):
    assert len(check_expression(text, TYPED).problems) == 1


@pytest.mark.parametrize(
    ("text", "way"),
    [
        ("price * ratio", "decimal("),
        ("price + s", "string("),
        ("due + 1d", "add_days"),
        ("timestamp(due)", "start_of_day"),
        ("date(timestamp(s))", "date(timestamp, zone)"),
        ("due < timestamp(s)", "date(timestamp, zone)"),
    ],
)
def test_a_refusal_says_what_to_write(text, way):
    assert way in check_expression(text, TYPED).problems[0].help


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("price / 0", "by zero"),
        ("price % (n - 3)", "by zero"),
        ("huge * huge", "at most 1,000 digits"),
        ("1 / huge / huge", "at most 1,000 digits"),
        ("round(price, 1000000000)", "at most 1,000 digits"),
        ("decimal('1e' + '999999999')", "at most 1,000 digits"),
        ("int(huge)", "64-bit"),
        ("number(huge + decimal(0.5))", "too large"),
        ("price + s", "cannot take a decimal and a string"),
        ("range(100000).map(x, huge / 7)", "expression_cost"),
    ],
)
def test_faults_are_bounded_and_name_their_cause(text, cause):
    with pytest.raises(Fault, match=cause):
        value(text, UNTYPED.bind("huge", types.JSON), huge=Decimal("9e900"))


@pytest.mark.parametrize(
    ("rule", "rounded"),
    [
        ("half_up", "2.67 2.68 -2.66"),
        ("half_even", "2.66 2.68 -2.66"),
        ("half_down", "2.66 2.67 -2.66"),
        ("up", "2.67 2.68 -2.67"),
        ("down", "2.66 2.67 -2.66"),
        ("ceiling", "2.67 2.68 -2.66"),
        ("floor", "2.66 2.67 -2.67"),
    ],
)
def test_each_rule_of_rounding(rule, rounded):
    for kind in ("decimal", "number"):
        text = f"['2.665', '2.675', '-2.661'].map(x, string(round({kind}(x), 2, '{rule}')))"
        assert value(text) == rounded.split()


def test_arithmetic_agrees_with_fractions_whatever_context_the_project_sets():
    rng = random.Random(0)
    pairs = [[f"{rng.randrange(-(10**40), 10**40)}e-{rng.randrange(30)}" for _ in "ab"] for _ in range(100)]
    with decimal.localcontext(prec=3, rounding=decimal.ROUND_DOWN):
        for a, b in pairs:
            results = value(
                "[price + fee, price - fee, price * fee, price * fee / fee]", price=Decimal(a), fee=Decimal(b)
            )
            a, b = Fraction(a), Fraction(b)
            assert list(map(Fraction, results)) == [a + b, a - b, a * b, a]


def test_pythons_times_are_times_even_in_json_data():
    assert value("at < later && max([later, at]) == later")
    assert value("sort(spans)") == [timedelta(hours=9), timedelta(hours=10)]
    assert value("[at + spans[1], later - at]") == [AT + timedelta(hours=9), timedelta(milliseconds=500)]
    assert value("at + ' sharp'") == "2026-01-01T00:00:00Z sharp"


def test_what_is_computed_from_a_secret_decimal_is_secret():
    total = run("round(price * 3, 1)", {"price": Secret(VALUES["price"])}, TYPED, sensitive=True)
    assert (type(total), to_python(total.value)) == (Secret, Decimal("59.7"))


@pytest.mark.parametrize(
    "text",
    [
        "later > json('2026-01-01T00:00:00Z')",
        "json('2026-01-01T01:00:00+02:00') < at",
        "at > '2026-01-01T01:00:00+02:00'",
        "at == json('2026-01-01T01:00:00+01:00') && at in ['2026-01-01T00:00:00.000Z']",
        "json('2026-01-01T01:00:00+01:00') in [at]",
        "max(at, json('2026-01-01T01:00:00+02:00')) == at",
        "sort([later, json('2026-01-01T00:00:00Z')])[1] == later",
        "spans[0] > json('9h') && spans[0] == json('600m')",
        # Other text is still compared as text.
        "at > '2025-12-31' && at < '2027' && at != 'soon' && at != json('1h') && max(at, json('2025')) == at",
    ],
)
def test_text_that_spells_a_time_is_read_as_one_beside_a_python_time(text):
    assert value(text, UNTYPED) is True
