import pytest

from workfile_celery.plan import types
from workfile_celery.plan.conform import Mismatch, arguments_conformer, conformer, with_absent_as_null
from workfile_celery.plan.types import (
    BOOL,
    DURATION,
    INT,
    JSON,
    NUMBER,
    STRING,
    TIMESTAMP,
    Enum,
    Field,
    ListOf,
    MapOf,
    Nullable,
    Object,
    Refined,
)
from workfile_celery.plan.values import WITHHELD, Secret, equal

LINE = Object({"sku": Field(STRING, required=True), "count": Field(INT, default=1), "note": Field(STRING)})
CLOSED = Object(LINE.fields, closed=True)
HUSH = Refined(STRING, sensitive=True)


def problem(declared, value):
    with pytest.raises(Mismatch) as refusal:
        conformer(declared)(value)
    return refusal.value.describe("it")


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("declared", "value", "normal"),
    [
        (INT, 2.0, 2),
        (INT, 9007199254740993, 9007199254740993),
        (NUMBER, 1, 1),
        (Nullable(INT), None, None),
        (TIMESTAMP, "2026-01-01T01:00:00+01:00", "2026-01-01T00:00:00Z"),
        (MapOf(ListOf(DURATION)), {"a": ["90s"]}, {"a": ["PT1M30S"]}),
        (LINE, {"sku": "a", "extra": []}, {"sku": "a", "extra": [], "count": 1}),
        (Refined(NUMBER, {"multipleOf": 0.01}), 19.99, 19.99),
        (Refined(STRING, {"pattern": "b+"}), "abc", "abc"),
        (Refined(JSON, {"uniqueItems": True}), [1, True], [1, True]),
        (Refined(JSON, any_of=(INT, DURATION)), "1m", "PT1M"),
    ],
)
def test_a_value_comes_back_in_normal_form(declared, value, normal):
    conformed = conformer(declared)(value)
    assert equal(conformed, normal)
    assert type(conformed) is type(normal)
    assert conformer(declared)(conformed) == conformed


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (INT, True, "it must be an int, not a bool"),
        (INT, 1.5, "it must be an int, not a number"),
        (INT, 1e300, "it must be an int, not a number"),
        (NUMBER, True, "it must be a number, not a bool"),
        (BOOL, 1, "it must be a bool, not an int"),
        (STRING, None, "it must be a string, not null"),
        (Enum(("a", "b")), ["a"], "it must be one of a, b"),
        (ListOf(LINE), [{"sku": "a"}, {}], "it[1].sku is required"),
        (LINE, {"sku": "a", "note": None}, "it.note must be a string, not null"),
        (CLOSED, {"sku": "a", "cuont": 1}, "it.cuont is not declared; did you mean count?"),
        (Object(extra=INT), {"a": "x"}, "it.a must be an int, not a string"),
        (MapOf(INT), {1: 1}, "it has a key that is an int; keys must be strings"),
        (JSON, {"a": [float("nan")]}, "it holds NaN or infinity, which JSON cannot"),
        (JSON, [(1,)], "it holds a Python tuple, which is not JSON"),
        (JSON, {"\ud800": 1}, "it holds text that is not valid Unicode"),
        (JSON, nested(101), "it is nested more than 100 levels deep"),
        (Refined(STRING, {"maxLength": 2}), "abc", "it breaks the constraint maxLength: 2"),
        (Refined(JSON, {"uniqueItems": True}), [1, 1.0], "it breaks the constraint uniqueItems: true"),
        (Refined(JSON, any_of=(INT, BOOL)), "x", "it satisfies none of its anyOf alternatives"),
        (Refined(JSON, one_of=(INT, NUMBER)), 1, "it satisfies more than one of its oneOf alternatives"),
    ],
    ids=lambda part: ascii(part)[:30],
)
def test_a_mismatch_says_where_and_what(declared, value, message):
    assert problem(declared, value) == message


def test_an_integer_too_long_to_print_is_refused():
    assert "digits" in problem(INT, 10**5000)


def test_a_pattern_cannot_backtrack():
    assert "pattern" in problem(Refined(STRING, {"pattern": "^(a+)+$"}), "a" * 5000 + "!")


def test_the_value_given_is_left_as_it_was():
    given = {"sku": "a"}
    conformer(LINE)(given)
    assert given == {"sku": "a"}


def test_a_null_is_left_out_only_where_it_can_mean_nothing_else():
    declared = Object(LINE.fields | {"maybe": Field(Nullable(INT))})
    check = conformer(declared, omit_nulls=True)
    assert check({"sku": "a", "note": None, "maybe": None}) == {"sku": "a", "maybe": None, "count": 1}
    for name in ("sku", "count"):
        with pytest.raises(Mismatch):
            check({"sku": "a", name: None})


def test_arguments_leave_out_nulls_only_below_their_top_level():
    check = arguments_conformer(Object({"line": Field(LINE)}))
    assert check({"line": {"sku": "a", "note": None}}) == {"line": {"sku": "a", "count": 1}}
    with pytest.raises(Mismatch):
        check({"line": None})


def test_an_absent_input_is_null():
    assert with_absent_as_null(LINE, {"sku": "a"}) == {"sku": "a", "count": None, "note": None}


def test_a_sensitive_field_is_wrapped_whole_with_its_default_but_not_its_null():
    declared = Object(
        {
            "line": Field(Refined(LINE, sensitive=True)),
            "fallback": Field(HUSH, default="x"),
            "none": Field(Refined(Nullable(STRING), sensitive=True)),
        }
    )
    wrapped = {"line": Secret({"sku": "a", "count": 1}), "fallback": Secret("x"), "none": None}
    assert conformer(declared)({"line": {"sku": "a"}, "none": None}) == wrapped


def test_a_secret_is_checked_and_stays_one_and_a_withheld_value_passes():
    assert conformer(ListOf(DURATION))([Secret("60s"), WITHHELD]) == [Secret("PT1M"), WITHHELD]
    assert "sensitive" in problem(Refined(STRING, {"maxLength": 1}), Secret("hush"))


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        *((declared, "hush") for declared in (INT, TIMESTAMP, DURATION, Enum(("a",)), LINE)),
        (Refined(STRING, {"pattern": "^x"}), "hush"),
        (MapOf(INT), Secret({"hush": "x"})),
        (Refined(MapOf(INT), sensitive=True), {"hush": "x"}),
        (Refined(CLOSED, sensitive=True), {"sku": "a", "hush": 1}),
    ],
)
def test_no_message_quotes_a_value_or_a_sensitive_key(declared, value):
    assert "hush" not in problem(declared, value)


@pytest.mark.parametrize(
    "declared", [BOOL, NUMBER, TIMESTAMP, DURATION, JSON, Enum(("a",)), MapOf(INT), Nullable(LINE), CLOSED]
)
def test_a_dry_runs_placeholder_has_its_type(declared):
    assert conformer(declared)(types.placeholder(declared)) == types.placeholder(declared)
