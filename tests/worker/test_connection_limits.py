"""A connection's limits. Most tests are the worker themselves, so they choose the order and the time."""

import json
import textwrap

import msgspec
import pytest

from tests.support.deployment import Deployment
from tests.support.waiting import wait_until
from workfile_celery.engine.inputs import AttemptSucceeded
from workfile_celery.errors import WorkfileError
from workfile_celery.project import load_project
from workfile_celery.project.connection_limits import Rate
from workfile_celery.runtime import claims, decider
from workfile_celery.store.messages import AttemptRef

PAY = "steps: [{pay: {bank.pay: {what: rent}}}]"
LOOK = "steps: [{look: {bank.look: {what: rent}}}]"


def connection(limits, name="till"):
    return f'[connections."{name}"]\nconnector = "bank"\n{limits}\n'


class TriggerDeployment(Deployment):
    """Takes messages by hand, under a clock that only `passes` moves."""

    def __init__(self, root, url, limits, name="till"):
        super().__init__(root, url, lease_ms=60_000, config=connection(limits, name))
        self.store, self.runtime = self.session.store, self.session.runtime
        self.clock = f"{self.namespace}:test-clock"
        self.store.command("SET", self.clock, self.store.now_ms())
        source = f"local now = tonumber(redis.call('GET', '{self.clock}'))\nlocal now_us = now * 1000"
        self.store.scripts = type(self.store.scripts)(self.store.sender, self.store.keys, {"clock": source})

    def queued(self):
        return self.store.command("LLEN", self.store.keys("queue", "default"))

    def next_message(self):
        message = self.store.command("RPOP", self.store.keys("queue", "default"))
        return message and msgspec.convert(json.loads(json.loads(message)["body"])[1], AttemptRef)

    def claim(self, ref):
        limits = self.session.project.open_connection("bank", ref.connection).limits
        claim = claims.Claim(ref, limits=limits)
        return claim if claims.take(self.runtime, claim, "test") else None

    def take_all(self):
        return [claim for ref in iter(self.next_message, None) if (claim := self.claim(ref))]

    def finish(self, claim):
        claims.finish(self.runtime, claim, AttemptSucceeded(claim.ref.step, claim.ref.attempt, {"id": "x"}))

    def passes(self, ms):
        now = self.store.command("INCRBY", self.clock, ms)
        self.store.script("tick", budget=1000, reap_until_ms=now)
        self.store.script("resend_lost", grace_ms=60_000, budget=1000)

    def left_over(self):
        due = [member.decode() for member in self.store.command("ZRANGE", self.store.keys("due"), 0, -1)]
        keys = [key for key in self.stored_keys() if key.startswith("connection:")]
        expiring = [key for key in keys if self.store.command("PTTL", f"{self.namespace}:{key}") > 0]
        return [*set(keys) - set(expiring), *(m for m in due if m.startswith(("connection|", "slot|")))]


@pytest.fixture
def idle_fleet(tmp_path, redis_server):
    made = []
    yield lambda *given: made.append(TriggerDeployment(tmp_path, redis_server.url, *given)) or made[-1]
    for one in made:
        one.close()


def runs_of(taken):
    return [claim.ref.run for claim in taken]


def test_each_result_calls_the_next_in_line_and_a_newcomer_goes_last(idle_fleet):
    idle_fleet = idle_fleet("concurrency = 2", "the till|2")
    runs = [idle_fleet.launch(PAY) for _ in range(4)]
    running, order = idle_fleet.take_all(), []
    assert runs_of(running) == [runs[0].id, runs[1].id]
    assert runs[3].view().steps[0].waits_for == "the concurrency of the connection the till|2"
    runs.append(idle_fleet.launch(PAY))
    while running:
        assert len(running) <= 2
        order.append(running[0].ref.run)
        idle_fleet.finish(running.pop(0))
        running += idle_fleet.take_all()
    assert order == [run.id for run in runs]
    assert [run.ended().steps[0].attempts for run in runs] == [1] * 5
    assert idle_fleet.left_over() == []


def test_waiting_sends_no_message_and_spends_no_timeout(idle_fleet):
    idle_fleet = idle_fleet('rate_limit = "1/1h"')
    _, second = (idle_fleet.launch("steps: [{pay: {bank.pay: {what: rent}, timeout: 1s}}]") for _ in range(2))
    idle_fleet.finish(*idle_fleet.take_all())
    for _ in range(5):
        idle_fleet.passes(700_000)
        assert idle_fleet.queued() == 0
    assert second.view().steps[0].waits_for == "the rate_limit of the connection till"
    idle_fleet.passes(100_000)
    idle_fleet.finish(*idle_fleet.take_all())
    assert second.ended().status == "succeeded"


def test_the_rate_counts_from_the_claim_so_a_slow_queue_makes_no_burst(idle_fleet):
    idle_fleet = idle_fleet('rate_limit = "2/10s"')
    for _ in range(6):
        idle_fleet.launch(PAY)
    assert len(idle_fleet.take_all()) == 2
    idle_fleet.passes(9_999)
    assert idle_fleet.queued() == 0
    for _ in range(3):
        idle_fleet.passes(10_000)
    assert len(idle_fleet.take_all()) == 2
    idle_fleet.passes(9_999)
    assert idle_fleet.take_all() == []
    idle_fleet.passes(1)
    assert len(idle_fleet.take_all()) == 2


def test_both_limits_hold_together(idle_fleet):
    idle_fleet = idle_fleet('rate_limit = "2/10s"\nconcurrency = 1')
    for _ in range(3):
        idle_fleet.launch(PAY)
    idle_fleet.finish(*idle_fleet.take_all())
    idle_fleet.finish(*idle_fleet.take_all())
    assert idle_fleet.take_all() == []
    idle_fleet.passes(10_000)
    idle_fleet.finish(*idle_fleet.take_all())
    assert idle_fleet.left_over() == []


def test_a_doubled_message_keeps_one_place_and_a_lost_call_is_sent_again(idle_fleet):
    idle_fleet = idle_fleet("concurrency = 1")
    runs = [idle_fleet.launch(PAY) for _ in range(3)]
    refs = list(iter(idle_fleet.next_message, None))
    # The beat lists the third, since no claim has.
    idle_fleet.passes(0)
    refs.append(idle_fleet.next_message())
    running = [claim for ref in [*refs, *refs[::-1]] if (claim := idle_fleet.claim(ref))]
    idle_fleet.finish(*running)
    assert idle_fleet.next_message().run == runs[1].id
    idle_fleet.passes(61_000)
    assert runs_of(idle_fleet.take_all()) == [runs[1].id]


def test_a_lost_worker_frees_its_slot(idle_fleet):
    idle_fleet = idle_fleet("concurrency = 1")
    _, second = idle_fleet.launch(PAY), idle_fleet.launch(PAY)
    (lost,) = idle_fleet.take_all()
    idle_fleet.passes(60_001)
    (taken,) = idle_fleet.take_all()
    assert taken.ref.run == second.id
    idle_fleet.launch(PAY)
    idle_fleet.finish(lost)
    assert idle_fleet.take_all() == [], "a late result frees nothing twice"


@pytest.mark.parametrize("text", [PAY, LOOK])
def test_cancelling_gives_up_a_place_in_line_and_a_call(idle_fleet, text):
    idle_fleet = idle_fleet("concurrency = 1")
    _, called, waiting, last = (
        idle_fleet.launch(PAY),
        *(idle_fleet.launch(text) for _ in range(2)),
        idle_fleet.launch(PAY),
    )
    (first,) = idle_fleet.take_all()
    waiting.cancel()
    idle_fleet.finish(first)
    called.cancel()
    (taken,) = idle_fleet.take_all()
    assert taken.ref.run == last.id
    idle_fleet.finish(taken)
    assert [called.ended().status, waiting.ended().status] == ["cancelled"] * 2
    assert idle_fleet.left_over() == []


@pytest.mark.parametrize("stops", [True, False])
def test_a_cancelled_attempt_keeps_its_slot_until_it_stops_or_its_lease_ends(idle_fleet, stops):
    idle_fleet = idle_fleet("concurrency = 1")
    first, _ = idle_fleet.launch(LOOK), idle_fleet.launch(PAY)
    (running,) = idle_fleet.take_all()
    first.cancel()
    assert idle_fleet.take_all() == []
    idle_fleet.finish(running) if stops else idle_fleet.passes(60_000)
    idle_fleet.finish(*idle_fleet.take_all())
    assert idle_fleet.left_over() == []


@pytest.mark.parametrize("claimed", [True, False])
def test_an_attempt_that_a_worker_declines_does_not_block_the_line(idle_fleet, claimed):
    idle_fleet = idle_fleet("concurrency = 1")
    runs = [idle_fleet.launch(PAY) for _ in range(3)]
    idle_fleet.finish(*idle_fleet.take_all())
    ref = idle_fleet.next_message()
    held = {"nonce": idle_fleet.claim(ref).nonce} if claimed else {}
    decider.decline(idle_fleet.runtime, ref.run, WorkfileError("unsupported.feature", "No."), ref.key, **held)
    assert runs_of(idle_fleet.take_all()) == [runs[2].id]


def test_the_line_drains_after_the_limit_is_removed(idle_fleet):
    idle_fleet = idle_fleet("concurrency = 1")
    runs = [idle_fleet.launch(PAY) for _ in range(3)]
    idle_fleet.finish(*idle_fleet.take_all())
    for ref in iter(idle_fleet.next_message, None):
        claim = claims.Claim(ref)
        assert claims.take(idle_fleet.runtime, claim, "test")
        idle_fleet.finish(claim)
    assert [run.ended().status for run in runs] == ["succeeded"] * 3
    assert idle_fleet.left_over() == []


@pytest.mark.slow
def test_the_limit_holds_across_real_workers_and_show_names_it(tmp_path, redis_server):
    with Deployment(tmp_path, redis_server.url, config=connection("concurrency = 2")) as fleet:
        fleet.start_worker(concurrency=2)
        fleet.start_worker(concurrency=2)
        fleet.start_beat()
        holders = fleet.launch("""
            steps:
              - each:
                  wf.for_each: [a, b]
                  as: n
                  concurrency: 2
                  steps: [{pay: {bank.pay: {what: rent, gate: open}}}]""")
        holders.reaches("rent", 2)
        many = fleet.launch(f"""
            steps:
              - each:
                  wf.for_each: {list(range(20))}
                  as: n
                  concurrency: 20
                  steps: [{{busy: {{bank.busy: {{n: "{{{{ n }}}}"}}}}}}]""")
        wait_until(lambda: sum("connection" in (s.waits_for or "") for s in many.view().steps) == 20)
        assert "waits for the concurrency of the connection till" in fleet.cli("show", many.id).stdout
        assert many.ledger() == []
        holders.open_gate("open")
        many.outputs()
        ledger = many.ledger()
        assert max(ledger[:n].count("+") - ledger[:n].count("-") for n in range(len(ledger))) <= 2
        assert not [key for key in fleet.stored_keys() if key.startswith("connection:")]


@pytest.mark.parametrize(("text", "rate"), [("100/1m", Rate(100, 60_000)), ("5 / s", Rate(5, 1000))])
def test_a_rate_is_a_count_and_a_period(tmp_path, text, rate):
    config = f'[connections.a]\nconnector = "log"\nrate_limit = "{text}"'
    (tmp_path / "workfile.toml").write_text(textwrap.dedent(config))
    assert load_project(tmp_path).open_connection("log", "a").limits.rate == rate


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"rate_limit = {value}"
            for value in ("100", '"0/1m"', '"1/0s"', '"1/often"', '"1/999d"', '"1.5/s"')
        ),
        *(f"concurrency = {value}" for value in ("0", "-1", "true", '"2"', "1.5", '{ name = "N" }')),
    ],
)
def test_a_faulty_limit_is_refused_with_its_line(tmp_path, line):
    (tmp_path / "workfile.toml").write_text(connection(line))
    with pytest.raises(WorkfileError, match=rf"workfile.toml:3: .*connections.till.{line.split()[0]}"):
        load_project(tmp_path)
