"""Files into tables, and queries into files."""

import gzip
import time
import tracemalloc

import pytest

from tests.connectors.support import Connected, failure
from workfile_celery.plan.typed import FileText, untyped
from workfile_celery.testing import make_file, read_file
from workfile_connectors.sql import loading, sql

TABLE = """create table sales (
    id integer primary key, buyer_name varchar(40) not null,
    sold date, total decimal(12, 2), paid boolean, note text
)"""
CLEAN = "id,buyer_name,sold,total,paid,note\n1,Zoë,2026-02-01,1234.50,true,\n2,,2026-01-31,-0.25,false,a\n"
EXPECTED = [(1, "Zoë", "2026-02-01", 1234.5, 1, None), (2, "", "2026-01-31", -0.25, 0, "a")]
GERMAN = (
    "Sales for January;;;;;\r\n\r\nID;Buyer Name;Sold;Total;Paid;Note\r\n"
    "1;Zoë;01.02.2026;1.234,50;yes;\r\n;;;;;\r\n2;;31.01.2026;0,25-;no;a\r\n"
)
LINES = (
    '{"id": 1, "buyer_name": "Zoë", "sold": "2026-02-01", "total": 1234.50, "paid": true}\r\n\n'
    '{"id": 2, "buyer_name": "", "sold": "2026-01-31", "total": "-0.25", "paid": false, "note": "a"}'
)


def file(content, name="sales.csv"):
    return FileText.of(make_file(content, name))


def sales(db):
    rows = untyped(db.query(sql="select * from sales order by id")["rows"])
    return [tuple({**row, "total": float(row["total"])}.values()) for row in rows]


def many(count, last=""):
    return "id,buyer_name,total\n" + "".join(f"{n},x,1.500\n" for n in range(count)) + last


@pytest.fixture
def shop(any_db):
    any_db.execute(sql=TABLE)
    return any_db


@pytest.fixture
def small(lite):
    lite.execute(sql=TABLE)
    return lite


def test_a_table_gives_the_same_rows_however_it_was_saved(shop):
    for content, name, options in [
        (CLEAN, "a.csv", {}),
        (GERMAN.encode("utf-8-sig"), "a.csv", {}),
        (GERMAN.replace(";", "\t").encode("utf-16"), "a.txt", {}),
        (GERMAN.encode("cp1252"), "a.csv", {"encoding": "cp1252"}),
        (gzip.compress(CLEAN.replace("\n", "\r").encode() + b"\x1a"), "a.csv.gz", {}),
        (LINES, "a.jsonl", {}),
        (LINES.replace("2026-02-01", "01/02/2026").replace("2026-01-31", "31/01/2026"), "a.ndjson", {}),
        (gzip.compress(LINES.encode()), "a", {"format": "jsonl"}),
    ]:
        shop.execute(sql="delete from sales")
        assert shop.load(table="sales", file=file(content, name), **options) == {"count": 2}
        assert sales(shop) == EXPECTED, name


def test_a_fault_in_a_late_chunk_leaves_nothing(shop):
    error = failure(shop.load, table="sales", file=file(many(2100, "5,again,1\n")))
    assert (error.code, error.details["lines"]) == ("sql.constraint", [2002, 2102])
    error = failure(shop.load, table="sales", file=file(many(2100, "9999,x,much\n")))
    assert (error.code, error.details) == ("files.format", {"line": 2102})
    assert shop.query(sql="select count(*) as n from sales")["rows"] == [{"n": 0}]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.csv.gz"])
def test_what_is_exported_loads_again(shop, name):
    shop.load(table="sales", file=file(CLEAN))
    exported = shop.export(sql="select * from sales where id > :id", params={"id": 0}, name=name)
    shop.execute(sql="delete from sales")
    assert shop.load(table="sales", file=exported["file"]) == {"count": exported["count"]}
    assert sales(shop) == EXPECTED


def test_times_are_read_in_the_order_of_their_column(any_db):
    any_db.execute(sql="create table visits (id integer, seen timestamp null)")
    any_db.load(table="visits", file=file("id,seen\n1,01/02/2026 3:04 pm\n2,31/01/2026\n"))
    rows = any_db.query(sql="select seen from visits order by id")["rows"]
    assert [row["seen"].replace("T", " ") for row in rows] == ["2026-02-01 15:04:00", "2026-01-31 00:00:00"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_the_types_of_postgres_come_back_the_same(pg, name):
    columns = "a jsonb, b int[], c bytea, d uuid, e timestamptz, f interval, g float8, h text[], i numeric"
    pg.execute(sql=f"create table one ({columns}); create table two ({columns})")
    pg.execute(
        sql="""insert into one values ('{"a": [1.5]}', '{1,2}', '\\x00ff', gen_random_uuid(), now(),
        '-90 min', 1e-7, '{"a,b"}', 123456789012345678901.10),
        ('"text"', '{}', null, null, null, '1 mon', 1e300, null, 0)"""
    )
    exported = pg.export(sql="select * from one", name=name, escape_formulas=False)
    pg.load(table="two", file=exported["file"])
    assert pg.query(sql="select * from two") == pg.query(sql="select * from one")


def test_an_upsert_can_be_repeated(db):
    db.execute(sql=TABLE)
    for content in (CLEAN.replace("Zoë", "Ann"), CLEAN, CLEAN):
        db.load_upsert(table="sales", file=file(content), key=["id"])
    assert sales(db) == EXPECTED
    error = failure(db.load_upsert, table="sales", file=file("id,buyer_name\n1,a\n,b\n"), key=["id"])
    assert error.message == "sales.csv, line 3: It has no value for the key column id."


def test_the_last_row_settles_how_the_first_is_read(small):
    small.load(table="sales", file=file(many(1500).replace(",", ";") + "9999;x;2,5\n"))
    assert small.query(sql="select total from sales where id = 0")["rows"] == [{"total": 1500}]


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (
            "id,buyer_name,sold\n1,a,01/02/2026\n",
            "a.csv",
            "line 2: '01/02/2026' in the column sold could have",
        ),
        ("id,buyer_name,totl\n1,a,2\n", "a.csv", "line 1: The table has no column totl. Did you mean"),
        ("id,buyer_name\n1,a\n2,Zoë\n".encode("cp1252"), "a.csv", "line 3: It is not utf-8 text"),
        ('id,buyer_name\n1,"a\n2,b\n', "a.csv", "line 2: A quoted cell does not end"),
        (gzip.compress(CLEAN.encode())[:-5], "a.csv.gz", "damaged or cut short"),
        (b"PK\x03\x04", "a.xlsx", "a workbook or an archive"),
        ('{"id": 1, "buyer_name": "a"}\n[1]\n', "a.jsonl", "line 2: It is not a map"),
        ('{"id": 1, "buyer_name": "a", "total": "n/a"}', "a.jsonl", "'n/a' in the column total is not a"),
        ('[\n{"id": 1}\n]', "a.json", "one whole value on each line"),
    ],
)
def test_a_file_that_is_malformed_or_ambiguous_is_refused_with_the_cause(small, content, name, words):
    error = failure(small.load, table="sales", file=file(content, name))
    assert (error.code, sales(small)) == ("files.format", [])
    assert words in error.message


@pytest.mark.parametrize(
    "row", ["x" * 5_000_000, '"' + "x" * 99 + '\n",' + ('"' + "x" * 999 + '\n",') * 5000], ids=["line", "row"]
)
def test_a_row_without_an_end_is_refused(small, row):
    assert (
        failure(small.load, table="sales", file=file(f"id,buyer_name\n1,a\n{row}")).code == "files.too_large"
    )


def test_columns_can_be_left_out_or_named_and_a_file_may_be_empty(small):
    assert small.load(table="sales", file=file("")) == {"count": 0}
    small.load(table="sales", file=file("ID,Row No,Buyer Name,Total\n1,9,a,1\n"), ignore=["row_no"])
    small.load(table="sales", file=file("2,b,2\n"), columns=["id", "buyer_name", "total"])
    assert [row[:2] for row in sales(small)] == [(1, "a"), (2, "b")]
    assert failure(small.load, table="sale", file=file(CLEAN)).message == "There is no table sale."
    assert failure(small.insert_many, table="sales", rows=[{"note": file("")}]).code == "sql.request"


def test_an_export_has_its_header_escapes_formulas_and_only_reads(small):
    def exported(query, **options):
        return read_file(small.export(sql=query, name="a.csv", **options)["file"].python())

    assert exported("select id, note from sales") == b"id,note\r\n"
    assert exported("select '=1+1' as a", encoding="utf-16") == "a\r\n'=1+1\r\n".encode("utf-16")
    assert failure(exported, query="select 'ë' as a", encoding="ascii").code == "files.format"
    assert failure(exported, query="delete from sales returning id").code in ("sql.request", "sql.read_only")


def test_the_timeout_is_for_each_chunk(small, tmp_path, monkeypatch):
    hasty, now = Connected(sql, url=f"sqlite:///{tmp_path}/shop.db", timeout="10s"), [0]
    chunks = loading._chunks

    def slowly(*given):
        for chunk in chunks(*given):
            now[0] += 60
            yield chunk

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(loading, "_chunks", slowly)
    assert hasty.load(table="sales", file=file(many(12_000))) == {"count": 12_000}


@pytest.mark.slow
def test_rows_are_never_all_in_memory(shop):
    given = file("id,buyer_name,note\n" + "".join(f"{n},x,{'n' * 5000}\n" for n in range(8000)))
    tracemalloc.start()
    try:
        shop.load(table="sales", file=given)
        assert shop.export(sql="select * from sales", name="a.csv")["count"] == 8000
        assert tracemalloc.get_traced_memory()[1] < given.size * 0.6
    finally:
        tracemalloc.stop()


def test_sqlite_tells_a_number_from_a_type_that_it_does_not_know(lite):
    lite.execute(sql="create table odd (a numeric, b uuid, c label)")
    lite.load(table="odd", file=file(f"a;b;c\n1,5;{'A' * 32};x\n"))
    [row] = lite.query(sql="select * from odd")["rows"]
    assert row == {"a": 1.5, "b": "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", "c": "x"}
