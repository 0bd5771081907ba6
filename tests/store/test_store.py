import itertools
import re
import runpy

import pytest

from tests.support.paths import CHECKOUT
from workfile_celery import WorkfileError
from workfile_celery.project.settings import Settings
from workfile_celery.store import journal
from workfile_celery.store.connection import Location
from workfile_celery.store.scripts import LUA
from workfile_celery.store.store import Store


@pytest.mark.parametrize("script", sorted(path.stem for path in LUA.glob("*.lua")))
def test_every_script_compiles_and_says_how_it_meets_a_full_redis(redis_server, script):
    store = Store(redis_server.url, "any")
    source = store.scripts.source(script)
    assert source.startswith("#!lua")
    assert store.redis.script_load(source)


def test_many_threads_that_each_hold_a_connection_leave_one_for_scripts(redis_server):
    store = Store(redis_server.url, "any")
    held = [store.sender.take() for _ in range(150)]
    assert store.now_ms() > 0
    for connection in held:
        store.sender.give_back(connection)
    store.close()


def test_sealed_values_are_read_from_the_runs_own_hash(redis):
    store = Store(redis.url, "one")
    store.redis.hset("one:run:r:secrets", mapping={"a": b"1", "b": b"2"})
    store.redis.hset("two:run:r:secrets", mapping={"c": b"3"})
    assert journal.read_sealed(store, "r", ["a", "c"]) == {"a": b"1"}


@pytest.mark.parametrize(
    ("url", "address", "broker_url"),
    [
        ("redis://localhost", "localhost", "redis://localhost:6379/0"),
        ("redis://:a,b@h:7,i:8", "h:7,i:8", "redis://:a%2Cb@h:7/0"),
        (
            "redis+socket:///run/r.sock?virtual_host=2",
            "/run/r.sock",
            "redis+socket:///run/r.sock?virtual_host=2",
        ),
        ("redis://me:a%40b@[::1]:7/2", "[::1]:7/2", "redis://me:a%40b@[::1]:7/2"),
        ("redis://h:7?db=3&password=pw", "h:7", "redis://:pw@h:7/3"),
        ("unix://:pw@/run/r.sock?db=1", "/run/r.sock", "redis+socket://:pw@/run/r.sock?virtual_host=1"),
        (
            "redis+sentinel://:pw@a:1,b/main/4",
            "a:1,b/main/4",
            "sentinel://:pw@a:1/4;sentinel://:pw@b:26379/4",
        ),
    ],
)
def test_the_broker_is_the_stores_redis_and_the_address_has_no_password(url, address, broker_url):
    location = Location(Settings(url).redis_url, "any")
    assert (location.address, location.broker().url) == (address, broker_url)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:pw@h?colour=red",
        "redis://:pw@h?db=x",
        "redis+sentinel://:pw@h:1",
        "redis+sentinel://a:x,b/m",
        "redis://:pw@a:x,b:1",
        "rediss://:pw@h?ssl_cert_reqs=sometimes",
        "sentinel://:pw@h:26379",
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(WorkfileError) as refusal:
        Store(Settings(url).redis_url, "any")
    assert refusal.value.code == "project.settings"
    assert "pw" not in refusal.value.message


def test_the_lint_step_finds_a_raw_call():
    raw_calls = runpy.run_path(CHECKOUT / "scripts" / "check_store_calls.py")["raw_calls"]
    source = "self._store.script('a')\nsession.store.redis.get('b')\nstore.now_ms()\nstate.keys()"
    assert sorted(call.lineno for call in raw_calls(source)) == [1, 2]


@pytest.mark.parametrize("path", sorted(LUA.rglob("*.lua")), ids=lambda path: path.name)
def test_a_script_lists_its_includes_at_its_top_and_none_leads_back_to_it(path):
    def included(file):
        return [
            LUA / "include" / f"{name}.lua" for name in re.findall(r"^--#\w+ (\w+)$", file.read_text(), re.M)
        ]

    code = itertools.dropwhile(lambda line: line.startswith(("--", "#!")), path.read_text().splitlines())
    assert [line for line in code if line.startswith("--#")] == []
    reached, pending = set(), included(path)
    while pending:
        reached.add(file := pending.pop())
        pending += set(included(file)) - reached
    assert path not in reached


@pytest.mark.parametrize(
    "option", ["protocol=3", "decode_responses=True", "encoding=utf-16", "health_check_interval=1"]
)
def test_a_urls_options_do_not_change_what_is_sent_and_read(redis, option):
    store = Store(f"{redis.url}?{option}", "any")
    store.redis.hset("é", "a", "é")
    assert store.command("HGETALL", "é") == [b"a", "é".encode()]
    assert not store.sender.new_connection().health_check_interval
