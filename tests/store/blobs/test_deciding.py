"""Deciders and claims, where a blob is in a snapshot or cannot be read."""

from tests.store.blobs.support import DAY, MINUTE, large
from workfile_celery.engine.inputs import AttemptSucceeded
from workfile_celery.runtime import claims, views
from workfile_celery.runtime.loaded import RunCache
from workfile_celery.store.messages import AttemptRef


def claim_of(clocked, run, path, action, attempt=1):
    found = views.summary(clocked.store, run.id)
    return claims.Claim(AttemptRef(run.id, found.workflow, path, attempt, found.digest, action, None))


def test_a_result_is_stored_although_an_event_that_came_meanwhile_cannot_be_read(clocked):
    run = clocked.launch("""
    steps:
      - both:
          wf.parallel:
            act: [{echo: {bank.echo: {value: 1}}}]
            listen: [{news: {wf.wait_for: {event.received: {name: news}}}}]
    outputs: {echo: "{{ both.act.echo }}"}
    """)
    clocked.settle()
    runtime, claim = clocked.session.runtime, claim_of(clocked, run, "both.act.echo", "bank.echo")
    assert claims.take(runtime, claim, "a worker")
    clocked.emit("news", {"text": large(1)})
    away = clocked.folder.rename(clocked.root / "unmounted")
    claims.finish(runtime, claim, AttemptSucceeded("both.act.echo", 1, 1))
    assert "blob store" in views.summary(clocked.store, run.id).note
    away.rename(clocked.folder)
    clocked.advance(5000)
    assert run.outputs() == {"echo": 1}


def test_an_attempt_whose_arguments_cannot_be_read_is_claimed_only_once(clocked):
    run = clocked.launch(f"steps: [{{pay: {{bank.pay: {{what: '{large(1)}'}}}}}}]")
    clocked.settle()
    runtime, warm = clocked.session.runtime, clocked.session.runtime.cache

    def take(attempt):
        runtime.cache = RunCache()
        work = claims.take(runtime, claim_of(clocked, run, "pay", "bank.pay", attempt), "a worker")
        runtime.cache = warm
        clocked.advance(MINUTE // 10)
        return work

    away = clocked.folder.rename(clocked.root / "unmounted")
    assert [take(1), take(2), take(2), take(2)] == [None] * 4
    away.rename(clocked.folder)
    clocked.advance(MINUTE // 10)
    assert [line["type"] for line in run.history()].count("attempt_claimed") == 1
    assert take(2).arguments["what"] == large(1)


def test_a_snapshot_keeps_its_blobs_until_the_run_ends(clocked):
    run = clocked.launch("""
    steps:
      - each:
          wf.for_each: "{{ range(1200) }}"
          as: n
          concurrency: 1
          steps: [{done: {wf.wait_for: {event.received: {name: done}}, when: n == 1100}}]
    outputs: {count: "{{ each.count }}"}
    """)
    clocked.settle()
    assert b"\x01blob " in clocked.store.redis.get(clocked.store.keys("snapshot", run.id))
    clocked.sweep(3 * DAY)
    clocked.session.runtime.cache = RunCache()
    clocked.finish(run.id)
    assert run.outputs() == {"count": 1200}
    clocked.sweep(DAY)
    assert (clocked.blobs(), clocked.bookkeeping()) == ([], set())
