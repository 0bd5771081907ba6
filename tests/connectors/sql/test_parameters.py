import pytest

from tests.connectors.sql.support import add, ids, notes
from tests.connectors.support import failure, objections
from workfile_connectors.sql import sql


def value_of(db, expression, **params):
    return db.query(sql=f"select {expression} as v", params=params)["rows"][0]["v"]


@pytest.fixture
def stocked(any_db):
    any_db.insert_many(table="orders", rows=[{"id": n, "note": note} for n, note in enumerate("abc", 1)])
    return any_db


def test_a_list_in_any_spelling_of_in_stands_for_its_members(stocked):
    cases = [
        ("note in (:x)", {"x": ["a", "c"]}, [1, 3]),
        ("note in :x", {"x": ["a", "c"]}, [1, 3]),
        ("note IN( /* these */ :x\n)", {"x": ["b"]}, [2]),
        ("note in (:x)", {"x": []}, []),
        ("note in :x", {"x": []}, []),
        ("note in (:x)", {"x": "a"}, [1]),
        ("note in (:x)", {"x": ["a', 'b", "%s", "?", ":x"]}, []),
        ("note in ('b', :x)", {"x": ["a"]}, [1, 2]),
        ("note in (:x, 'b', :x)", {"x": []}, [2]),
        ("note in (:x, :y)", {"x": [], "y": ["c"]}, [3]),
        ("note in (:x, :y, :x)", {"x": [], "y": []}, []),
        ("id in (:x)", {"x": [1, 2.0, 2.5, 2**40]}, [1, 2]),
        ("(id, note) in (:x)", {"x": [[1, "a"], [2, "c"], [3, "c"]]}, [1, 3]),
        ("(id, note) in :x", {"x": [[2, "b"]]}, [2]),
    ]
    for condition, params, wanted in cases:
        negated = condition.replace(" in ", " not in ").replace(" IN(", " NOT\nIN(")
        for text, expected in ((condition, wanted), (negated, [n for n in (1, 2, 3) if n not in wanted])):
            found = stocked.query(sql=f"select id from orders where {text} order by id", params=params)
            assert ids(found["rows"]) == expected, (text, params)


def test_a_delete_keeps_the_listed_rows(stocked):
    text = "delete from orders where note not in (:keep)"
    assert stocked.execute(sql=text, params={"keep": ["a", "b"]}) == {"count": 1}
    assert notes(stocked) == {1: "a", 2: "b"}


def test_a_list_where_one_value_belongs_is_refused(stocked):
    cases = [
        *((text, ["a"]) for text in ("note <> :x", "note not like :x", "not (note = (:x))", ":x <> note")),
        *((f"note not in ({text})", ["a"]) for text in ("(:x)", "select :x", "values (:x)", "lower(:x)")),
        ("note not in (cast(:x as char(9)))", ["a"]),
        ("note not in (:x)", [{"note": "a"}]),
        ("note not in (:x)", {"note": "a"}),
        ("note not in (:x)", ["a", ["b"]]),
        ("note not in (:x)", [["a", "b"]]),
    ]
    for condition, value in cases:
        for verb in ("delete from orders", "update orders set note = 'z'"):
            error = failure(stocked.execute, sql=f"{verb} where {condition}", params={"x": value})
            assert error.code in ("sql.request", "sql.statement"), condition
    assert notes(stocked) == {1: "a", 2: "b", 3: "c"}


def test_a_list_that_is_stored_in_a_text_column_is_json(any_db):
    any_db.execute(
        sql="insert into orders (id, note) values (1, :x), (2, :y)", params={"x": [1], "y": {"a": 1}}
    )
    add(any_db, 3)
    any_db.execute(sql="update orders set note = :x where id = 3", params={"x": ["é"]})
    assert notes(any_db) == {1: "[1]", 2: '{"a": 1}', 3: '["é"]'}


@pytest.mark.parametrize(("note", "wanted"), [(None, [1, 2, 3]), ("b", [2])])
def test_a_filter_can_be_optional(stocked, note, wanted):
    text = (
        "select id from orders where (:x is null or note = :x) and (:xs is null or note in (:xs)) order by 1"
    )
    assert ids(stocked.query(sql=text, params={"x": note, "xs": note and [note]})["rows"]) == wanted


def test_text_around_a_placeholder_is_left_as_written(any_db):
    assert value_of(any_db, "replace('5% %s %(p1)s ? :a $1 {}', :x, '')", x="z") == "5% %s %(p1)s ? :a $1 {}"
    assert value_of(any_db, "7 % :größe", größe=4) == 3
    assert value_of(any_db, "length(:x)", x={"base64": "AP8="}) == 2


def test_sqlite_has_its_own_quotes_and_json(lite):
    assert lite.query(sql="select 1 as [it's :a] limit:n", params={"n": 1})["rows"] == [{"it's :a": 1}]
    assert value_of(lite, "(select sum(value) from json_each(:x))", x=[1, 2]) == 3


def test_validation_accepts_what_any_database_reads_as_sound():
    assert objections(sql, "query", sql=r"select 'it\'s :a', :b # don't; :c", params={"b": 1}) == {}
    assert objections(sql, "query", sql="select position(:a in :b)", params={"a": "x", "b": "y"}) == {}
    body = "create procedure p() begin if 1 then begin select 1; end; end if; select 2; end"
    assert objections(sql, "execute", sql=body) == {}


@pytest.mark.slow
def test_postgres_takes_parameters_wherever_its_driver_does(pg):
    uuid = "6f1c3c0e-8d5a-4c1b-9a57-2f6f1d1f0a11"
    awkward = ["a,b", 'q"\\', "NULL", None, "", "{}"]
    cases = [
        (":x::text[]", {"x": awkward}, awkward),
        ("cast(:x as int[])", {"x": [[1, 2], [3, None]]}, [[1, 2], [3, None]]),
        (":x", {"x": [1, 2]}, [1, 2]),
        ("array[:x]", {"x": ["a", "b"]}, ["a", "b"]),
        ("array[:x]::int[]", {"x": []}, []),
        ("array[1, 2] && :x", {"x": [2]}, True),
        ("cardinality(:x)", {"x": []}, 0),
        ("(select sum(n) from unnest(:x) as n)", {"x": [0.1, 0.2, 1]}, "1.3"),
        ("(select max(t) from unnest(:x, :y::uuid[]) as u(t, id))", {"x": ["a", "b"], "y": [uuid]}, "b"),
        (f"'{uuid}'::uuid = any(:x)", {"x": [uuid]}, True),
        (":n = any(:x)", {"n": 1, "x": [1, 2**40, 2.5]}, True),
        ("'a' <> all(:x)", {"x": []}, True),
        ("'ab' like any(:x)", {"x": ["a%"]}, True),
        ("""'{"a": [1]}'::jsonb #> :x""", {"x": ["a", "0"]}, 1),
        ("""'["a", "b"]'::jsonb @> :x""", {"x": ["a"]}, True),
        ("""'{"a": 1}'::jsonb ?| :x""", {"x": ["a"]}, True),
        (":x::jsonb", {"x": '{"a": 1}'}, {"a": 1}),
        ("jsonb_build_object('k', :x)", {"x": ["a"]}, {"k": ["a"]}),
        ("position(:a in :b)", {"a": "c", "b": "abc"}, 3),
        ("1000000.10 + :x", {"x": 0.2}, "1000000.30"),
        (":x::interval", {"x": "-P1DT2H"}, "-P1DT2H"),
        ("now() > now() - :x", {"x": "PT1H"}, True),
        (":x || ''", {"x": "-P1D"}, "-P1D"),
        (r"/* a /* :b */ it's */ '\: ' || :x", {"x": "y"}, r"\: y"),
        ("(select date_trunc(:x, at) from orders group by date_trunc(:x, at))", {"x": "day"}, None),
    ]
    for expression, params, wanted in cases:
        assert value_of(pg, expression, **params) == wanted, expression


@pytest.mark.slow
def test_postgres_stores_a_parameter_as_its_column_needs(pg):
    pg.execute(sql="create table t (tags text[], doc jsonb, raw bytea, amount numeric)")
    row = {"tags": ["a"], "doc": ["a"], "raw": {"base64": "AP8="}, "amount": 1234567.1234567891}
    text = "insert into t values (:tags, :doc, :raw, :amount) returning *"
    assert pg.execute_returning(sql=text, params=row)["rows"] == [row | {"amount": "1234567.1234567892"}]
    assert "nowhere" in failure(pg.query, sql="select :x from nowhere", params={"x": [1]}).message
