from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from workfile_celery.plan import types
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.json_schema import schema_of
from workfile_celery.plan.typed import Numeral, Numeric, to_python
from workfile_celery.plan.types import DATE, DECIMAL, INT, JSON, NUMBER, STRING, TIMESTAMP, ListOf, Refined
from workfile_celery.plan.values import Fault, Secret, check_size, equal, identity, reveal, without_types
from workfile_celery.sdk.plain import to_plain

ID = UUID("123e4567-e89b-12d3-a456-426614174000")
CENTS = Refined(DECIMAL, {"minimum": 0.01, "exclusiveMaximum": 100, "multipleOf": 0.01})


def conformed(declared, given):
    return to_python(conformer(declared)(to_plain(given)))


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        *((DECIMAL, given, Decimal("19.90")) for given in ("19.90", "+019.90", "1.990e1", Numeral("19.90"))),
        (DECIMAL, 20, Decimal(20)),
        (DECIMAL, Decimal("2E+3"), Decimal(2000)),
        (DECIMAL, "-0.0", Decimal("0.0")),
        *((types.UUID, given, ID) for given in (ID, ID.hex, str(ID).upper())),
        (DATE, "2024-02-29", date(2024, 2, 29)),
        (ListOf(STRING), [ID, date(2026, 1, 1), Decimal("1.0")], [str(ID), "2026-01-01", "1.0"]),
        (types.union([STRING, types.UUID]), ID, ID),
        (types.union([DECIMAL, STRING]), "1.0", "1.0"),
        (types.either([ListOf(STRING), ListOf(DATE)]), [date(2026, 1, 1)], [date(2026, 1, 1)]),
        (CENTS, "0.010", Decimal("0.010")),
        (Refined(DECIMAL, {"enum": ["0.19", "0.07"]}), "0.190", Decimal("0.190")),
        (INT, Numeral("2.0"), 2),
        *((declared, Numeric("19.90"), Decimal("19.90")) for declared in (JSON, DECIMAL)),
        (NUMBER, Numeric("19.90"), 19.9),
        (INT, Numeric("20.00"), 20),
    ],
)
def test_a_value_takes_its_declared_type(declared, given, expected):
    assert repr(conformed(declared, given)) == repr(expected)


@pytest.mark.parametrize(
    ("declared", "given", "cause"),
    [
        (DECIMAL, 19.9, "not a float"),
        (DECIMAL, True, "not a bool"),
        *((DECIMAL, text, "like 1234.50") for text in ("", "NaN", "Infinity", "1_0", "1,5", " 1", "\u0661")),
        *((DECIMAL, text, "1,000 digits") for text in ("1e1000", "1e-1000", "0e999999999", "1" * 10**6)),
        (NUMBER, Decimal("1.5"), "not a decimal"),
        (INT, Decimal(1), "not a decimal"),
        (NUMBER, Numeric("12345678901234567.89"), "declare it as a decimal"),
        (INT, Numeric("1.5"), "must be an int"),
        *(
            (types.UUID, text, "hexadecimal")
            for text in ("", ID.hex[1:], ID.urn, str(ID).replace("-", "", 1))
        ),
        *(
            (DATE, text, "such as")
            for text in ("20260131", "2026-1-31", "2026-W05-6", "2026-01-31T00:00:00Z")
        ),
        (DATE, "2026-02-29", "no such day"),
        (TIMESTAMP, date(2026, 1, 1), "not a date"),
        (STRING, b"x", "not bytes"),
        *(
            (CENTS, text, rule)
            for text, rule in (("0", "minimum"), ("100.0", "Maximum"), ("1.001", "multiple"))
        ),
    ],
    ids=lambda part: str(part)[:20],
)
def test_a_value_that_is_not_of_its_type_is_refused_with_the_cause(declared, given, cause):
    with pytest.raises(Mismatch, match=cause):
        conformed(declared, given)


def test_no_numeral_outlives_a_conformer():
    given = {"a": [Numeral("1.50")], "b": Secret({"c": Numeral("1.50")}), "d": Numeral("1.50")}
    for declared in (JSON, types.object_of({"d": NUMBER})):
        plain = reveal(conformer(declared)(given))
        assert {type(plain["a"][0]), type(plain["b"]["c"]), type(plain["d"])} == {float}


def test_equal_decimals_have_one_identity():
    groups = [
        ["20", "20.00"],
        ["19.9", "19.90"],
        ["0.1", "0.10"],
        ["0.1" + "0" * 20 + "1", "0.1" + "0" * 20 + "10"],
    ]
    values = [(number, to_plain(Decimal(text))) for number, group in enumerate(groups) for text in group]
    for one, left in [*values, (0, 20)]:
        for other, right in values:
            assert equal(left, right) == (identity(left) == identity(right)) == (one == other)


def test_without_types_a_value_is_as_the_first_release_had_it():
    given = to_plain([Decimal("1.50"), Numeric("1.50"), Numeric("2.0"), Numeric("0.1" + "0" * 20 + "1"), ID])
    expected = ["1.50", 1.5, 2, "0.1" + "0" * 20 + "1", str(ID)]
    assert repr(to_python(reveal(without_types([given, Secret(given)])))) == repr([expected, expected])


def test_their_text_counts_towards_the_size_of_a_value():
    with pytest.raises(Fault, match="value_bytes"):
        check_size(to_plain(b"x" * 1000), 1000)


def test_json_schema_has_them_as_formats():
    formats = [schema_of(declared)["format"] for declared in (DECIMAL, types.UUID, DATE)]
    assert formats == ["decimal", "uuid", "date"]
