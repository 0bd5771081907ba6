"""Decimals, uuids and dates, exact both ways on each database."""

import decimal
import json
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.connectors.support import failure
from workfile_celery.plan import types
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.typed import to_python
from workfile_celery.sdk.connector import declarations_of
from workfile_celery.sdk.plain import to_plain
from workfile_connectors.sql import sql

ID, DAY, PRICE = UUID("6f1c3c0e-8d5a-4c1b-9a57-2f6f1d1f0a11"), date(2026, 1, 31), Decimal("19.90")
LONG = Decimal("12345678901234567890.1234567891")
TYPED = {"amount": types.DECIMAL, "ref": types.UUID, "day": types.DATE}


def select(db, text, schema=None, **params):
    """The rows as the next action gets them. `schema` has the types of some columns."""
    rows = (
        declarations_of(sql).actions["query"].call(db.ctx, {"sql": text, "params": to_plain(params)})["rows"]
    )
    row = types.Object({name: types.Field(kind) for name, kind in (schema or {}).items()})
    return to_python(conformer(types.ListOf(row))(rows))


def value(db, expression, **params):
    return select(db, f"select {expression} as v", **params)[0]["v"]


def bills(db, *rows, amount="decimal(30, 10)"):
    db.execute(sql=f"create table bills (n int, amount {amount}, ref uuid, day date)")
    db.insert_many(table="bills", rows=to_plain([{"n": n, **row} for n, row in enumerate(rows)]))


def test_they_are_stored_found_and_read_as_they_were_given(any_db):
    bills(any_db)
    digits = 15 if any_db.connection.url.startswith("sqlite") else 30
    amounts = st.builds("{}e-{}".format, st.integers(1 - 10**digits, 10**digits - 1), st.just(10)).map(
        Decimal
    )

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.fixed_dictionaries({"amount": amounts, "ref": st.uuids(version=4), "day": st.dates()}))
    def check(row):
        any_db.execute(sql="delete from bills")
        any_db.insert_many(table="bills", rows=to_plain([row]))
        any_db.execute(sql="insert into bills values (1, :amount, :ref, :day)", params=to_plain(row))
        text = "select amount, ref, day from bills where amount = :amount and ref = :ref and day = :day"
        assert select(any_db, text, TYPED, **row) == [row, row]
        text = "select count(*) as n from bills where amount in (:amount) and ref in (:ref) and day in (:day)"
        assert select(any_db, text, **{name: [each] for name, each in row.items()}) == [{"n": 2}]

    check()


@pytest.mark.slow
@pytest.mark.parametrize(("server", "ref"), [("pg", ID), ("maria", str(ID))])
def test_a_server_gives_their_types_without_a_schema(request, server, ref):
    db = request.getfixturevalue(server)
    bills(db, {"amount": PRICE, "ref": ID, "day": DAY}, amount="decimal(10, 2)")
    found = select(db, "select amount, amount * :n as triple, ref, day from bills", n=Decimal(3))
    assert repr(found) == repr([{"amount": PRICE, "triple": Decimal("59.70"), "ref": ref, "day": DAY}])
    assert value(db, ":a + :b", a=LONG, b=Decimal("1e-10")) == Decimal("12345678901234567890.1234567892")


def test_a_schema_that_declares_numbers_and_strings_gets_them(any_db):
    bills(any_db, {"amount": PRICE, "ref": ID, "day": DAY})
    schema = {"amount": types.NUMBER, "whole": types.INT, "ref": types.STRING, "day": types.STRING}
    found = select(any_db, "select amount, round(amount) as whole, ref, day from bills", schema)
    assert repr(found) == repr([{"amount": 19.9, "whole": 20, "ref": str(ID), "day": "2026-01-31"}])


@pytest.mark.slow
def test_a_decimal_is_not_rounded_to_fit_a_declared_number(pg):
    with pytest.raises(Mismatch, match="decimal"):
        select(pg, "select :x as v", {"v": types.NUMBER}, x=LONG)


@pytest.mark.parametrize(
    "condition",
    [
        *("amount * 2 > :low", "(select sum(amount) from bills) > :low", "amount * 2 in (:double, :low)"),
        *("(amount, n) in (:pairs)", "amount between :low and :double", ":low / 4 = 2.5"),
    ],
)
def test_a_decimal_is_compared_as_a_number(any_db, condition):
    bills(any_db, {"amount": PRICE})
    params = {"low": Decimal(10), "double": 2 * PRICE, "pairs": [[PRICE, 0]]}
    used = {name: each for name, each in params.items() if f":{name}" in condition}
    assert select(any_db, f"select n from bills where {condition}", **used) == [{"n": 0}]


def test_they_also_go_to_columns_of_text(any_db):
    any_db.execute(sql="create table t (amount varchar(99), ref varchar(99), day varchar(99))")
    row = {"amount": Decimal("0.00000010"), "ref": ID, "day": DAY}
    longest = row | {"amount": Decimal("0." + "1234567890" * 9)}
    any_db.insert_many(table="t", rows=to_plain([row, longest]))
    any_db.execute(sql="insert into t values (:amount, :ref, :day)", params=to_plain(row))
    found = select(any_db, "select * from t where ref = :ref and day >= :day", TYPED, ref=ID, day=DAY)
    assert repr(found) == repr([row, longest, row])


def test_inside_json_they_are_strings(any_db):
    any_db.execute(sql="create table t (n int, doc json)")
    doc = {"amount": LONG, "refs": [ID], "day": DAY}
    any_db.insert_many(table="t", rows=to_plain([{"n": 1, "doc": doc}]))
    any_db.execute(sql="insert into t values (2, :doc)", params=to_plain({"doc": doc}))
    for row in select(any_db, "select doc from t"):
        stored = row["doc"] if isinstance(row["doc"], dict) else json.loads(row["doc"])
        assert stored == {"amount": str(LONG), "refs": [str(ID)], "day": "2026-01-31"}


def test_other_python_values_are_sent_as_their_text_is(db):
    noon = datetime.fromisoformat("2026-03-01T13:00:00+01:00")
    rows = [{"id": 1, "at": noon, "note": timedelta(minutes=90)}]
    db.insert_many(table="orders", rows=to_plain(rows))
    text = "select note from orders where at = :at"
    assert select(db, text, at="2026-03-01T12:00:00Z") == select(db, text, at=noon) == [{"note": "PT1H30M"}]


def test_bytes_from_python_are_stored_as_bytes(lite):
    assert value(lite, "hex(:data)", data=b"\xff\x00") == "FF00"


@pytest.mark.parametrize("name", ["lite", pytest.param("maria", marks=pytest.mark.slow)])
def test_a_uuid_fits_the_column_that_django_makes(request, name):
    db = request.getfixturevalue(name)
    db.execute(sql="create table t (ref char(32))")
    db.insert_many(table="t", rows=to_plain([{"ref": ID}]))
    assert select(db, "select ref from t where ref = replace(:ref, '-', '')", TYPED, ref=ID) == [{"ref": ID}]


def test_sqlite_refuses_a_decimal_that_it_would_round(lite):
    bills(lite)
    rows = to_plain([{"amount": PRICE}, {"amount": LONG}])
    for error in (
        failure(lite.insert_many, table="bills", rows=rows),
        failure(lite.execute, sql="insert into bills (amount) values (:amount)", params=rows[1]),
    ):
        assert error.code == "sql.request" and error.message.startswith("amount is a decimal of more than")
    assert select(lite, "select * from bills") == []


def test_sqlite_keeps_a_whole_decimal_of_64_bits(lite):
    big = Decimal("9007199254740993.00")
    bills(lite, {"amount": big})
    assert select(lite, "select amount from bills where amount = :x", TYPED, x=big) == [{"amount": big}]


def test_sqlite_gives_back_every_decimal_that_it_takes(lite):
    chance = random.Random(1)
    amounts = [Decimal(chance.randrange(10**15)).scaleb(-chance.randrange(16)) for _ in range(5000)]
    amounts += map(Decimal, ["1.78632552", "72021.5553860000", "33575.0354085166"])
    bills(lite, *({"amount": amount} for amount in amounts))
    assert [row["amount"] for row in select(lite, "select amount from bills order by n", TYPED)] == amounts
    assert len(select(lite, "select n from bills where amount in (:x)", x=amounts[-3:])) == 3


def test_sqlite_finds_a_decimal_in_a_column_of_text(lite):
    bills(lite, {"amount": PRICE}, amount="text")
    text = "select n from bills where amount = :x and amount in (:x) and amount > :low"
    assert select(lite, text, x=PRICE, low=Decimal(3)) == [{"n": 0}]


def test_the_error_of_sqlites_arithmetic_does_not_become_a_decimal(lite):
    bills(lite, {"amount": Decimal("0.1")}, {"amount": Decimal("0.2")})
    with pytest.raises(Mismatch, match="float"):
        select(lite, "select sum(amount) as amount from bills", TYPED)
    assert select(lite, "select round(sum(amount), 2) as amount from bills", TYPED) == [
        {"amount": Decimal("0.3")}
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "params", "expected"),
    [
        (":x", {"x": ID}, ID),
        (":day + 1", {"day": DAY}, date(2026, 2, 1)),
        ("(:day + :span)::text", {"day": DAY, "span": timedelta(hours=9)}, "2026-01-31 09:00:00"),
        ("extract(month from :day)::int", {"day": DAY}, 1),
        ("upper(:x)", {"x": ID}, str(ID).upper()),
        ("array[:x]", {"x": [DAY]}, [DAY]),
        (":x::numeric[]", {"x": [[LONG, None], [PRICE, 1]]}, [[LONG, None], [PRICE, Decimal(1)]]),
        ("19.9 = any(:x)", {"x": [PRICE, LONG]}, True),
        (f"'{ID}'::uuid = any(:x) and '{ID}'::text = any(:x)", {"x": [ID]}, True),
        ("(select max(d) from unnest(:days, :n) as u(d, n) where n > 1)", {"days": [DAY], "n": [PRICE]}, DAY),
        (f"(select u = '{ID}'::text from unnest(:x) as u)", {"x": [ID]}, True),
        (":x::jsonb", {"x": [ID]}, [str(ID)]),
        ("jsonb_array_length(:x)", {"x": [DAY, DAY]}, 2),
        ("'NaN'::numeric", {}, "NaN"),
        ("1e1000::numeric", {}, "1" + "0" * 1000),
        ("'infinity'::date", {}, "infinity"),
    ],
)
def test_their_uses_on_postgres(pg, expression, params, expected):
    assert repr(value(pg, expression, **params)) == repr(expected)


@pytest.mark.slow
def test_arrays_and_json_of_postgres(pg):
    pg.execute(sql="create table t (amounts numeric[], refs uuid[], days date[])")
    row = {"amounts": [PRICE, LONG, None], "refs": [ID], "days": [DAY]}
    pg.insert_many(table="t", rows=to_plain([row]))
    pg.execute(sql="insert into t values (:amounts, :refs, :days)", params=to_plain(row))
    assert repr(select(pg, "select * from t")) == repr([row, row])
    found = select(pg, """select '19.90'::jsonb as amount, '19.90'::jsonb as loose""", TYPED)
    assert repr(found) == repr([{"amount": PRICE, "loose": 19.9}])


@pytest.mark.slow
@pytest.mark.parametrize("server", ["pg", "maria"])
def test_the_projects_decimal_context_rounds_nothing(request, server):
    db = request.getfixturevalue(server)
    with decimal.localcontext(prec=3):
        assert value(db, ":a + :b", a=1234.5678, b=Decimal("0.00001")) == Decimal("1234.56781")


@pytest.mark.slow
@pytest.mark.parametrize("server", ["pg", "maria"])
def test_a_poll_tells_apart_decimals_that_one_float_would_stand_for(request, server):
    db = request.getfixturevalue(server)
    bills(db)
    poll = db.poller("new_rows", table="bills", id="amount", take_existing=True, lookback="0s")
    for digit in range(1, 6):
        row = {"n": digit, "amount": Decimal(f"{LONG}"[:-1] + str(digit)), "ref": None, "day": DAY}
        db.insert_many(table="bills", rows=to_plain([row]))
        assert to_python(poll()) == [row]
        db.pass_time(minutes=1)
        assert poll() == []


def test_a_poll_takes_them_as_parameters_and_orders_by_a_date(any_db):
    bills(any_db)
    text = "select n, day from bills where amount * 2 > :least and ref = :ref"
    params = to_plain({"least": PRICE, "ref": ID})
    poll = any_db.poller("new_rows", sql=text, params=params, id="n", order_by="day", take_existing=True)
    for n in range(1, 4):
        rows = [{"n": k * n, "amount": k * PRICE, "ref": ID, "day": DAY + timedelta(n)} for k in (1, -1)]
        any_db.insert_many(table="bills", rows=to_plain(rows))
        assert poll() == [{"n": n, "day": f"2026-02-0{n}"}]
        any_db.pass_time(hours=1)
