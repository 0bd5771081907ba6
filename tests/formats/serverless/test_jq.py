"""jq, and what contains it."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from workfile_celery.expressions.languages import jq
from workfile_celery.expressions.languages.jq import process, syntax
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import WITHHELD, Fault, Secret


def run(source, given=None, cost=None, **variables):
    return jq.prepare(source, cost or Limits().expression_cost)({".": given} | variables)


def test_no_output_is_null_and_several_are_a_list():
    assert [run(source, [1, 2]) for source in ("empty", ".[0]", ".[]", "[.[]] # a comment")] == [
        None,
        1,
        [1, 2],
        [1, 2],
    ]


def test_text_and_large_integers_come_through_unchanged():
    given = {"n": 2**70 + 1, "text": 'é\n"\u2028\0😀'}
    assert run("[.] | first", given) == given


@pytest.mark.parametrize(
    "source", [".", ".a", ".a.b", ".x.y", '."a".b', '.["a"]["b"]', ".a.b.c", ".l.a", "$v.a.b", "$v"]
)
def test_a_path_that_is_picked_in_process_gives_what_jq_gives(source):
    def outcome(text):
        try:
            return run(text, given, v=given)
        except Fault as fault:
            return fault.message

    given = {"a": {"b": 1}, "l": []}
    assert syntax.plain_path(source) and not syntax.plain_path(f"({source})")
    assert outcome(source) == outcome(f"({source})")


def test_it_sees_no_environment_and_no_files(monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_TOKEN", "x")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    process.helpers.end_all()
    assert run('[$ENV, env, (0 | strflocaltime("%H"))]') == [{}, {}, "00"]
    (tmp_path / "module.jq").write_text("def f: 1;")
    for source in (
        f'include "module" {{search: "{tmp_path}"}}; f',
        '"module" | modulemeta',
        "get_search_list",
        "input",
    ):
        with pytest.raises(Fault):
            run(source)


@pytest.mark.parametrize("source", ["def f: f; f", "repeat(1)", '"x" * 2000000000'])
def test_a_program_without_bounds_ends_at_a_limit_and_the_next_one_runs(source):
    with pytest.raises(Fault) as raised:
        run(source, cost=500_000)
    assert raised.value.code == "flow.limit"
    assert run("1 + 1") == 2


def test_a_helper_that_was_killed_is_replaced_without_failing_anything():
    run("1 + 1")
    for helper in process.helpers.idle:
        helper.send_signal(signal.SIGKILL)
    assert run("2 + 2") == 4


def test_threads_and_forked_processes_get_their_own_answers():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: run(". * 2", n), range(60))) == list(range(0, 120, 2))
    if (child := os.fork()) == 0:
        os._exit(0 if not process.helpers.idle and run(". + 1", 1) == 2 else 1)
    assert (os.waitpid(child, 0)[1], run(". + 1", 2)) == (0, 3)


def test_only_what_depends_on_a_secret_is_withheld():
    given = {"token": Secret("abc"), "pin": Secret(1234), "n": 1}
    result = run(
        "{n: (.n + 1), upper: (.token | ascii_upcase), next: (.pin + 1), list: [.n, .token[:1]]}", given
    )
    assert result == {"n": 2, "upper": Secret("ABC"), "next": Secret(1235), "list": [1, Secret("a")]}
    assert run("{(.token): 1}", given) == Secret({"abc": 1})
    assert run(".token | explode", given) == Secret([97, 98, 99])
    assert run(".token | ascii_upcase", {"token": WITHHELD}) is WITHHELD
