import signal
import sqlite3
import sys
import threading
from contextlib import closing

import psycopg
import pytest

from tests.connectors.postgres import relay_losing_reply_to, url_of
from tests.connectors.sql.support import NOON, add, ids, notes
from tests.connectors.support import Connected, failure, free_port, objections
from tests.support.waiting import wait_until
from workfile_celery.sdk import UnknownOutcome
from workfile_connectors.sql import sql


def test_parameters_stay_data(db):
    given = {"id": 9007199254740993, "note": "'); drop table orders; -- :id %s é", "at": NOON}
    assert db.execute(sql="insert into orders values (:id, :note, :at)", params=given) == {"count": 1}
    assert db.query(sql="select * from orders where at = :at;", params={"at": NOON}) == {"rows": [given]}


def test_a_colon_or_semicolon_in_quotes_or_a_comment_is_text(db):
    text = r"""select ':a; 10% \:b :cd:e $:f' as ":c", :d as d -- :e; it's"""
    assert db.query(sql=text, params={"d": "x"})["rows"] == [{":c": r":a; 10% \:b :cd:e $:f", "d": "x"}]


@pytest.mark.parametrize("wanted", [[1, 3], []])
def test_a_list_fills_in(db, wanted):
    add(db, 1, 2, 3)
    found = db.query(sql="select id from orders where id in :ids order by id", params={"ids": wanted})
    assert ids(found["rows"]) == wanted
    others = db.query(
        sql="select id from orders where note NOT IN :notes", params={"notes": ["x"] * len(wanted)}
    )
    assert len(others["rows"]) == 3


@pytest.mark.parametrize(
    "text",
    [
        "delete from orders where id > 1",
        "delete from orders where id > 1 returning id",
        "with first as (select 1 as id) delete from orders where id not in (select id from first)",
    ],
)
def test_execute_counts_the_changed_rows(db, text):
    add(db, 1, 2, 3)
    assert (db.execute(sql=text), list(notes(db))) == ({"count": 2}, [1])


def test_execute_returning_commits_and_gives_rows(db):
    assert db.execute_returning(sql="insert into orders (id) values (7) returning note") == {
        "rows": [{"note": "none"}]
    }
    assert notes(db) == {7: "none"}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("delete from orders returning id", "sql.read_only"),
        ("select 1; commit; delete from orders", "sql.request"),
    ],
)
def test_a_query_cannot_write(db, text, code):
    add(db, 1)
    assert (failure(db.query, sql=text).code, list(notes(db))) == (code, [1])


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ({"sql": "select * from nowhere"}, "sql.statement", "nowhere"),
        ({"sql": "select id, id from orders"}, "sql.statement", "Two columns"),
        ({"sql": "select :a"}, "sql.request", "placeholder :a"),
        ({"sql": "select ':a'", "params": {"a": 1}}, "sql.request", "outside quotes"),
        ({"sql": "select 1 where 1 in :a", "params": {"a": 1}}, "sql.request", "must be a list"),
    ],
)
def test_a_faulty_query_names_its_cause(db, arguments, code, cause):
    error = failure(db.query, **arguments)
    assert (error.code, error.retryable) == (code, False)
    assert cause in error.message


def test_a_result_is_capped(db):
    add(db, *range(100))
    small = Connected(sql, url=db.connection.url, max_result_bytes=500)
    assert failure(small.query, sql="select * from orders").code == "sql.too_large"
    assert failure(small.execute_returning, sql="delete from orders returning *").code == "sql.too_large"
    assert len(notes(db)) == 100


def test_an_endless_statement_is_stopped(db):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"
    assert (
        failure(Connected(sql, url=db.connection.url, timeout="100ms").query, sql=endless).code
        == "sql.timeout"
    )


def test_rows_are_inserted_all_or_none(db):
    error = failure(db.insert_many, table="orders", rows=[{"id": 1}, {"id": 2}, {"id": 1, "note": "private"}])
    assert (error.code, notes(db)) == ("sql.constraint", {})
    assert "private" not in error.message


def test_an_upsert_changes_only_the_given_columns_and_can_be_repeated(db):
    db.insert_many(table="orders", rows=[{"id": 1, "note": "old"}, {"id": 2, "note": "kept"}])
    rows = [{"id": 1, "note": "new"}, {"id": 1, "note": "newer"}, {"id": 2, "at": NOON}, {"id": 2}, {"id": 3}]
    assert db.insert_many(table="orders", rows=rows, upsert=["id"]) == {"count": 5}
    assert db.upsert_many(table="orders", rows=rows, key=["id"]) == {"count": 5}
    assert notes(db) == {1: "newer", 2: "kept", 3: "none"}
    assert "rows[0]" in failure(db.upsert_many, table="orders", rows=[{"note": "x"}], key=["id"]).message


def test_names_from_data_are_only_names(db):
    odd = 'a"); drop table orders; -- :x 5% ?'
    db.execute(
        sql="""create table "select" (id int primary key, "a""); drop table orders; -- :x 5% ?" text)"""
    )
    for value in ("first", "second"):
        db.upsert_many(table="select", rows=[{"id": 1, odd: value}], key=["id"])
    assert db.query(sql='select * from "select"')["rows"] == [{"id": 1, odd: "second"}]
    assert failure(db.insert_many, table=odd, rows=[{"id": 1}]).code == "sql.statement"
    assert notes(db) == {}


def test_literals_are_checked_offline():
    assert "placeholder :b" in objections(sql, "query", sql="select :b", params={})["params"]
    assert "transaction" in objections(sql, "execute", sql="BEGIN")["sql"]
    assert "either" in objections(sql, "new_rows")["sql"]
    assert objections(sql, "query", sql="select :given_by_an_expression") == {}


@pytest.mark.parametrize("verb", ["commit", "END", "rollback", "abort", "/* done */ commit"])
def test_no_statement_among_several_ends_the_transaction(db, verb):
    text = f"insert into orders (id) values (1); {verb}; insert into orders (id) values (1)"
    assert (failure(db.execute, sql=text).code, notes(db)) == ("sql.request", {})


@pytest.mark.parametrize(
    "text",
    [
        "create trigger t after insert on orders begin select case when 1 then 2 end; select 2; end",
        "create function f() returns int begin atomic select 1; end; select f()",
        "do $$ begin perform 1; end $$; select '; commit'",
    ],
)
def test_the_end_of_a_body_is_not_that_of_the_transaction(text):
    assert objections(sql, "execute", sql=text) == {}
    assert "transaction" in objections(sql, "execute", sql=f"{text}; commit")["sql"]


def test_a_locked_sqlite_file_is_retryable(lite, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as other:
        other.execute("begin immediate")
        error = failure(
            Connected(sql, url=lite.connection.url, timeout="20ms").execute, sql="delete from orders"
        )
    assert (error.code, error.retryable) == ("sql.conflict", True)


def test_an_integer_too_large_for_sqlite_is_refused(lite):
    assert failure(lite.insert_many, table="orders", rows=[{"id": 2**70}]).code == "sql.statement"


def test_a_relative_sqlite_path_starts_at_the_project(lite, tmp_path, monkeypatch):
    (tmp_path / "workfile.toml").touch()
    (tmp_path / "flows").mkdir()
    monkeypatch.chdir(tmp_path / "flows")
    add(lite, 4)
    assert list(notes(Connected(sql, url="sqlite:///shop.db"))) == [4]


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    error = failure(Connected(sql, url=url_of(free_port())).query, sql="select 1")
    assert error.code == "sql.not_installed"
    assert "workfile-celery[postgres]" in error.message


def test_a_server_that_is_down_is_retryable_and_its_password_is_not_shown():
    error = failure(
        Connected(sql, url=f"postgres://u:hunter2@127.0.0.1:{free_port()}/d").execute, sql="select 1"
    )
    assert (error.code, error.retryable) == ("sql.connect", True)
    assert "hunter2" not in error.message


@pytest.mark.slow
def test_postgres_values_become_json(pg):
    text = """select 12.50 as price, 3.00 as whole, 0.12345678901234567891 as long, 'NaN'::float as nan,
        :day::date as day, timestamp '2026-01-02 03:04' as local, interval '90 s' as span, :doc::jsonb as doc,
        '\\x00ff'::bytea as raw, (array[1.5, 2, 3])[:2] as part, 2 = any(:ids) as found, $$:x$$ as dollar"""
    assert pg.query(sql=text, params={"day": "2026-01-02", "doc": {"a": [1]}, "ids": [1, 2]})["rows"] == [
        {"price": "12.50", "whole": "3.00", "long": "0.12345678901234567891", "nan": "NaN"}
        | {"local": "2026-01-02T03:04:00", "span": "PT1M30S", "doc": {"a": [1]}, "raw": {"base64": "AP8="}}
        | {"day": "2026-01-02", "part": ["1.5", "2"], "found": True, "dollar": ":x"}
    ]


@pytest.mark.slow
def test_a_lost_reply_is_ambiguous_only_for_the_commit(pg, postgres_port):
    with relay_losing_reply_to(b"insert", postgres_port) as port:
        error = failure(Connected(sql, url=url_of(port)).execute, sql="insert into orders (id) values (1)")
    assert (error.code, error.retryable) == ("sql.network", True)
    with relay_losing_reply_to(b"COMMIT", postgres_port) as port, pytest.raises(UnknownOutcome):
        Connected(sql, url=url_of(port)).execute(sql="insert into orders (id) values (2)")
    assert list(notes(pg)) == [2]


@pytest.mark.slow
def test_a_statement_that_is_run_often_survives_a_change_to_its_table(pg):
    text = "insert into orders (id) values (:id) returning *"
    for n in range(8):
        pg.execute_returning(sql=text, params={"id": n})
    with psycopg.connect(pg.connection.url) as other:
        other.execute("alter table orders add paid bool default true")
    assert pg.execute_returning(sql=text, params={"id": 8})["rows"][0]["paid"] is True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "text"),
    [("query", "select pg_sleep(5)::text"), ("execute", "insert into orders (id) select 1 from pg_sleep(5)")],
)
def test_an_interruption_passes_through_and_spoils_no_later_step(pg, action, text):
    class Interrupted(BaseException):
        pass

    def interrupt(*_):
        raise Interrupted

    def stop_once_sleeping():
        with psycopg.connect(pg.connection.url, autocommit=True) as other:
            sleepers = "select pid from pg_stat_activity where wait_event = 'PgSleep'"
            (backend,) = wait_until(lambda: other.execute(sleepers).fetchone())
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            interrupted.wait(20)
            other.execute("select pg_terminate_backend(%s, 5000)", [backend])

    interrupted, previous = threading.Event(), signal.signal(signal.SIGUSR1, interrupt)
    stopper = threading.Thread(target=stop_once_sleeping)
    stopper.start()
    try:
        with pytest.raises(Interrupted):
            getattr(pg, action)(sql=text)
    finally:
        interrupted.set()
        stopper.join()
        signal.signal(signal.SIGUSR1, previous)
    assert notes(pg) == {}


@pytest.mark.slow
def test_a_commit_that_is_refused_is_definite(pg):
    pg.execute(sql="create table lines (id bigint references orders deferrable initially deferred)")
    error = failure(pg.insert_many, table="public.lines", rows=[{"id": 1}])
    assert (error.code, error.details["constraint"]) == ("sql.constraint", "lines_id_fkey")


@pytest.mark.slow
def test_a_pooled_connection_that_the_server_closed_fails_no_step(pg):
    backend = pg.query(sql="select pg_backend_pid() as id")["rows"][0]["id"]
    with psycopg.connect(pg.connection.url) as other:
        assert other.execute("select pg_terminate_backend(%s, 5000)", [backend]).fetchone() == (True,)
    assert pg.execute(sql="insert into orders (id) values (1)") == {"count": 1}
