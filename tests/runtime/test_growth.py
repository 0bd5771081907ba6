"""Journals grow with what is new in them, and a process holds only the values that are in use."""

import hashlib
import itertools
import tracemalloc

import pytest

from tests.support.deployment import Deployment, Started
from tests.system.simulation.verdicts import check_cache
from workfile_celery.client import retries
from workfile_celery.engine.inputs import AttemptFailed, AttemptSucceeded
from workfile_celery.plan.values import reveal
from workfile_celery.runtime import claims, decider
from workfile_celery.runtime.loaded import LoadedRun
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.views.progress import Progress
from workfile_celery.store import journal
from workfile_celery.store.messages import AttemptRef

pytestmark = pytest.mark.slow

PASSES = 100


def text(seed, length):
    return hashlib.shake_128(str(seed).encode()).hexdigest(length // 2)


class Stepped(Deployment):
    """The test makes each attempt itself, as one of two workers, each of which now and then starts afresh."""

    def worker(self):
        like = self.session.runtime
        return Runtime(like.store, 60_000, like.retention)

    def work(self, run, *, restart_every=23, fails=()):
        workers = [self.worker(), self.worker()]
        for count in itertools.count():
            if count % restart_every == 0:
                workers[count % 2] = self.worker()
            runtime = workers[count // 3 % 2]
            decider.decide(runtime, run.id)
            with runtime.cache.checkout(run.id) as loaded:
                state = loaded.state
                if not state.working:
                    if loaded.more:
                        continue
                    break
                step = state.steps[min(state.working)]
                created, action = state.created, loaded.run and loaded.run.node(step).action
            ref = AttemptRef(run.id, created.workflow, step.path, 1, created.digest, action or "bank.echo")
            given = reveal(claims.take(runtime, claim := claims.Claim(ref), "test").arguments)
            value = text(step.path, given["length"]) if "length" in given else given.get("value")
            fault = step.path in fails and AttemptFailed(step.path, 1, "bank.closed", "Closed.")
            claims.finish(runtime, claim, fault or AttemptSucceeded(step.path, 1, value))
        return workers

    def bytes_of(self, run):
        store = self.session.store
        keys = (store.keys(kind, run.id) for kind in ("journal", "snapshot", "secrets"))
        in_redis = sum(store.redis.memory_usage(key, samples=0) or 0 for key in keys)
        return in_redis + sum(file.stat().st_size for file in self.root.glob("blobs/**/*") if file.is_file())

    def load(self, run):
        loaded, store = LoadedRun(run.id), self.session.store
        loaded.catch_up(store, journal.read_tail(store, run.id, loaded.position, use_snapshot=True))
        return loaded


@pytest.fixture(params=["in Redis", "with a blob store"])
def stepped(request, tmp_path, redis_server):
    blobs = {"WORKFILE_BLOB_URL": str(tmp_path / "blobs"), "WORKFILE_BLOB_THRESHOLD": "8192"}
    with Stepped(tmp_path, redis_server.url, 60_000, env={} if "Redis" in request.param else blobs) as made:
        yield made


HOLD = "  - hold: {wf.wait_for: {event.received: {name: go}}}"
REPEAT = f"""
inputs: {{pin: {{type: string, default: "", sensitive: true}}}}
steps:
  - pages:
      wf.repeat:
        - page: {{bank.text: {{length: 400}}}}
        - %s
      max: {PASSES}
{HOLD}
outputs: {{gathered: "{{{{ sha256(to_json(%s)) != '' ? len(%s) : 0 }}}}"}}
"""
GATHERED = "(current.previous.all ?? []) + [page]"
GROWING = {
    "a list": f'all: "{{{{ {GATHERED} }}}}"',
    "a string": "all: \"{{ (current.previous.all ?? '') + page }}\"",
    "through an action": f'all: {{bank.echo: {{value: "{{{{ {GATHERED} }}}}"}}}}',
    "secrets": 'all: "{{ (current.previous.all ?? []) + [inputs.pin + page] }}"',
}


@pytest.mark.parametrize("kind", GROWING)
def test_a_value_that_grows_in_a_loop_takes_linear_space_and_is_whole_at_the_end(stepped, kind):
    run = stepped.launch(REPEAT % (GROWING[kind], "pages.last.all", "pages.last.all"))
    for worker in stepped.work(run):
        check_cache(worker.store, worker.cache, run.id)
    # One whole copy in each pass would be 20,000 bytes a pass.
    assert stepped.bytes_of(run) < PASSES * 7000
    passes = stepped.load(run).state.scopes[""].bindings["pages"].load()["iterations"]
    pages = [text(f"pages[{n}].page", 400) for n in range(PASSES)]
    joined = "".join if kind == "a string" else list
    assert [reveal(each["all"]) for each in passes] == [joined(pages[: n + 1]) for n in range(PASSES)]
    stepped.emit("go")
    stepped.work(run)
    assert run.ended().status == "succeeded"


MACHINE = """
initial: more
states:
  more:
    accepts: {all: {type: string, default: ""}}
    steps: [{page: {bank.text: {length: 400}}}]
    next:
      - {when: "len(all) < 60000", goto: more, into: {all: "{{ all + page }}"}}
      - {goto: done}
  done: {final: true}
"""
EXPORTING = """
document: {dsl: 1.0.0, namespace: test, name: gather, version: 1.0.0}
do:
  - each:
      for: {in: "${ [range(150)] }"}
      do:
        - page:
            set: {text: "${ [range($item * 100; $item * 100 + 100)] | tojson }"}
            export: {as: "${ {count: $index, pages: (($context.pages // []) + [.])} }"}
"""


@pytest.mark.parametrize("flow", [MACHINE, EXPORTING], ids=["states", "export"])
def test_a_value_that_grows_in_states_or_a_context_takes_linear_space(stepped, flow):
    run = stepped.launch(flow)
    stepped.work(run)
    assert run.ended().status == "succeeded"
    assert 150 * 400 < stepped.bytes_of(run) < 150 * 7000


LOOP = f"""
steps:
  - each:
      wf.for_each: range(60)
      as: n
      concurrency: 3
      steps:
        - page: {{bank.text: {{length: 100000}}}}
        - size: "{{{{ len(page) + n }}}}"
  - last: {{bank.echo: {{value: "{{{{ sum(each.iterations.map(x, x.size)) + len(each.iterations) }}}}"}}}}
{HOLD}
outputs: {{last: "{{{{ last }}}}", page: "{{{{ each.iterations[7].page }}}}"}}
"""


def held_by(make):
    tracemalloc.start()
    try:
        made = make()
        return tracemalloc.get_traced_memory()[0], made
    finally:
        tracemalloc.stop()


def results_held(loaded):
    each = loaded.state.scopes[""].bindings["each"].parts["iterations"].parts
    pages = [one["page"] if type(one) is dict else one.parts["page"] for one in each]
    return sum(type(page) is str or page.held is not None for page in pages)


def test_results_that_nothing_reads_stay_in_no_process_and_no_snapshot(stepped):
    run = stepped.launch(LOOP)
    for worker in stepped.work(run, restart_every=1000):
        decider.decide(worker, run.id)
        with worker.cache.checkout(run.id) as loaded:
            assert results_held(loaded) < 10
    assert held_by(lambda: stepped.load(run))[0] < 3_000_000
    assert stepped.bytes_of(run) < 60 * 100_000 * 1.25
    shown = Progress(stepped.session.runtime, run.id)
    shown.refresh()
    assert results_held(shown) < 10
    stepped.emit("go")
    stepped.work(run)
    assert run.outputs() == {"last": 6_000_000 + sum(range(60)) + 60, "page": text("each[7].page", 100_000)}


def test_a_retry_holds_no_more_of_what_it_reuses(stepped):
    failed = stepped.launch(LOOP)
    stepped.work(failed, fails=["last"])
    run = Started(stepped, retries.retry(stepped.session, failed.id, RetryRequest()).run, "flow0")
    assert held_by(lambda: stepped.load(run))[0] < 3_000_000
    stepped.work(run, restart_every=1)
    assert stepped.bytes_of(run) < 2 * 60 * 100_000 * 1.25
    stepped.emit("go")
    stepped.work(run)
    assert run.outputs()["page"] == text("each[7].page", 100_000)


PASSING_ON = f"""
inputs: {{given: {{type: string, required: true}}}}
steps:
  - news: {{wf.wait_for: {{event.received: {{name: news}}}}}}
  - both: {{bank.echo: {{value: {{given: "{{{{ inputs.given }}}}", body: "{{{{ news.event.body }}}}"}}}}}}
  - each:
      wf.for_each: "[both.given, both.body]"
      as: part
      steps: [{{again: {{bank.echo: {{value: "{{{{ part }}}}"}}}}}}]
{HOLD}
"""


def test_an_input_and_an_event_are_stored_once_however_often_they_are_passed_on(stepped):
    given, body = text(1, 100_000), text(2, 100_000)
    run = stepped.launch(PASSING_ON, inputs={"given": given})
    stepped.emit("news", {"body": body})
    stepped.work(run, restart_every=1000)
    assert stepped.bytes_of(run) < 200_000 * 1.3
    results = [line["value"] for line in run.history() if line["type"] == "attempt_succeeded"]
    assert results == [{"given": given, "body": body}, given, body]


def test_a_commit_ends_once_it_holds_about_a_megabyte(tmp_path, redis_server):
    steps = "".join(f"\n  - v{n}: \"{{{{ replace(inputs.given, 'a', '{n}') }}}}\"" for n in range(60))
    with Stepped(tmp_path, redis_server.url) as stepped:
        flow = f"inputs: {{given: {{type: string, required: true}}}}\nsteps:{steps}"
        run = stepped.launch(flow, inputs={"given": text(1, 56_000)})
        stepped.work(run)
        sizes = [len(raw.data) for raw in journal.read_records(stepped.session.store, run.id)]
        assert run.ended().status == "succeeded"
    assert sum(sizes) > 3_000_000
    assert max(sizes) < 1_200_000
