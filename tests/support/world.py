"""All that surrounds the engine, in memory and on a virtual clock: workers, timers, events and child runs.

    world = World(compile_plan(text), scripts={"charge": [LOST, HANG]}).start()
    world.answer("charge", {"id": "c1"})
    world.audit()

A script, keyed by step path or id, lists what becomes of each attempt. Past its end, actions just work.
"""

import functools
import tempfile
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from textwrap import dedent

from tests.support import journals
from tests.support.catalog import STANDARD, MemoryCatalog, action, compile_text, connectors
from workfile_celery.engine import decisions, effects, inputs
from workfile_celery.engine.moving.trail import Trail
from workfile_celery.engine.program import Program
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn, begin_turn, play_turn, take_input, take_move
from workfile_celery.expressions.evaluator import compile_expression
from workfile_celery.formats.rendering import render_text
from workfile_celery.plan import canonical, times, types
from workfile_celery.plan.conform import conformer, with_absent_as_null
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import equal, member_at, reveal
from workfile_celery.runtime.moving import Destination, MoveRequest, Verdict

START = "2026-01-01T00:00:00Z"
START_MS = times.epoch_ms(times.parse_timestamp(START))
LEASE_MS = 15_000
MAIN = "main"

_LOGIN = types.object_of({"user": types.STRING, "token": types.Refined(types.STRING, sensitive=True)})
CATALOG = MemoryCatalog(connectors(*STANDARD, action("shop.login", output=_LOGIN, effect="read")))

# What can become of an attempt, besides a value. A write has its effect unless it fails or stays queued.
QUEUED, HANG, WORKS = object(), object(), object()
LOST = functools.partial(inputs.AttemptUnknown, cause="lost", quiet_in_ms=0)
TIMEOUT = functools.partial(inputs.AttemptUnknown, cause="timeout", quiet_in_ms=LEASE_MS)
DOUBT = functools.partial(inputs.AttemptUnknown, cause="reported", quiet_in_ms=0)


def fails(code="shop.refused", **more):
    return functools.partial(inputs.AttemptFailed, code=code, message="It failed.", **more)


REFUSED = fails()
BUSY = fails("shop.busy", retryable=True)


def compile_plan(text, files=None, catalog=CATALOG):
    with tempfile.TemporaryDirectory() as folder:
        for name, source in (files or {}).items():
            Path(folder, name).write_text(dedent(source))
        report = compile_text(dedent(text), catalog, Path(folder, "flow.yaml"))
    assert report.plan, render_text(report)
    return report.plan


def program_of(plan, callee=None):
    sensitive, cost_limit = canonical.declares_sensitive(plan), Limits().expression_cost
    return Program(
        plan, functools.partial(compile_expression, sensitive=sensitive, cost_limit=cost_limit), callee
    )


@dataclass(eq=False)
class Attempt:
    run: str
    dispatch: effects.Dispatch
    arguments: dict
    output: types.Type
    at_ms: int
    seen: bool = False
    claimed: bool = False
    unknown: bool = False
    answered: bool = False
    closed: bool = False


@dataclass(eq=False)
class Driven:
    """One run, with its journal and the inputs that it has yet to take."""

    run: Run
    turns: list = field(default_factory=list)
    inbox: deque = field(default_factory=deque)
    takers: dict = field(default_factory=dict)
    undecided: bool = False

    @property
    def state(self):
        return self.run.state

    def decided(self, kind=object):
        return [d for turn in self.turns for d in turn.decisions if isinstance(d, kind)]


class World:
    def __init__(self, plan, scripts=None):
        self.plan = plan
        self.scripts = {key: deque(script) for key, script in (scripts or {}).items()}
        self.now_ms = START_MS
        self.runs, self.attempts, self.timers, self.waits = {}, {}, {}, {}
        self.events, self.effects = [], []
        self.automatic = True
        # Each turn is followed by a check whose cost grows with the run.
        self.is_suspicious = True
        self.plans = {canonical.digest(plan): plan}
        self._programs = functools.cache(lambda digest, callee: program_of(self.plans[digest], callee))

    # What a test does.

    def start(self, given=None, entry=None, payload=None, **created):
        declared = self.plan.workflow.inputs
        given = with_absent_as_null(declared, conformer(declared)(given or {}))
        workflow, digest = self.plan.workflow.name, canonical.digest(self.plan)
        self._create(inputs.RunCreated(MAIN, workflow, digest, given, entry, payload, **created))
        return self.settle()

    def post(self, entry, run=MAIN):
        self.runs[run].inbox.append(entry)
        return self.settle()

    def cancel(self, run=MAIN):
        return self.post(inputs.CancelRequested("operator"), run)

    def move(self, plan, run=MAIN, **request):
        """Move the run as a mover does, and return the verdict. Its waiting inputs are taken first."""
        driven, asked = self.runs[run], []
        while driven.inbox:
            entry = driven.inbox.popleft()
            take_input(driven.run, self.now_ms, entry, asked)
            driven.turns.append(Turn(self.now_ms, entry, ()))
            driven.undecided = True
            self._carry_out(driven, asked)
        self.plans.setdefault(canonical.digest(plan), plan)
        trail = Trail([*driven.turns, Turn(self.now_ms, None, ())])
        verdict = judged = Destination(plan, MoveRequest(**request), self.program_of).judge(run, trail)
        if not isinstance(judged, Verdict):
            move, program = judged
            driven.run = take_move(driven.run, self.now_ms, move.moved, program, asked)
            driven.turns.append(Turn(self.now_ms, move.moved, ()))
            driven.undecided = True
            self._carry_out(driven, asked)
            verdict = Verdict(run, "moved", notes=move.notes)
        self.settle()
        return verdict

    def program_of(self, created):
        return self._programs(created.digest, created.callee)

    def resolve(self, path, how, value=None, run=MAIN):
        return self.post(inputs.Resolved(path, self.runs[run].state.steps[path].hold, how, value), run)

    def answer(self, path, outcome=WORKS, number=None, run=MAIN):
        """Answer the step's latest attempt, or the one with that `number`."""
        self.work(self.attempts[run, path, number] if number else self.attempts_of(path, run)[-1], outcome)
        return self.settle()

    def emit(self, name, payload=None, run=None):
        self.events.append((self.now_ms, inputs.Event(name, payload), run))
        self._serve_waits()
        return self.settle()

    def advance(self, span):
        until_ms = self.now_ms + times.to_ms(times.parse_duration(span))
        while (due_ms := self.next_due_ms()) is not None and due_ms <= until_ms:
            self.tick(due_ms)
        self.now_ms = until_ms
        return self

    @contextmanager
    def stalled(self):
        """Inputs pile up, as they do while no worker decides."""
        self.automatic = False
        yield
        self.automatic = True
        self.settle()

    def take_without_deciding(self):
        """A turn that is cut short before its first decision."""
        entry = self.main.inbox.popleft()
        begin_turn(self.main.state, self.now_ms, entry)
        self.main.turns.append(Turn(self.now_ms, entry, ()))

    # What a test sees.

    @property
    def main(self):
        return self.runs[MAIN]

    @property
    def children(self):
        return [driven for name, driven in self.runs.items() if name != MAIN]

    @property
    def status(self):
        return self.main.state.status

    @property
    def outputs(self):
        assert self.status == "succeeded", self.main.state.ended or self.status
        return self.main.state.ended.outputs

    @property
    def error(self):
        assert self.status == "failed", self.main.state.ended or self.status
        return self.main.state.ended.error.step, self.main.state.ended.error.code

    @property
    def held(self):
        return sorted(self.main.state.held)

    @property
    def outcomes(self):
        return {ended.path: ended.outcome for ended in self.main.decided(decisions.StepEnded)}

    def attempts_of(self, path, run=MAIN):
        return [attempt for key, attempt in self.attempts.items() if key[:2] == (run, path)]

    def audit(self):
        """What must hold of every run, whatever has happened to it."""
        for name, driven in self.runs.items():
            first = self.program_of(driven.turns[0].input) if driven.turns else driven.run.program
            journals.check_journal(first, driven.turns, driven.state, driven.undecided, self.program_of)
            if driven.state.ended:
                left = [key for key in (*self.timers, *self.waits) if key[0] == name]
                left += [k for k, a in self.attempts.items() if k[0] == name and not (a.answered or a.closed)]
                assert not left, f"left behind by {name}: {left}"

    # The machinery, which a simulation drives itself.

    def settle(self):
        while self.automatic:
            if driven := next((d for d in self.runs.values() if d.inbox or d.undecided), None):
                self.turn(driven)
            elif attempt := next((a for a in self.attempts.values() if not (a.seen or a.closed)), None):
                path = attempt.dispatch.path
                script = self.scripts.get(path) or self.scripts.get(path.rpartition(".")[2])
                self.work(attempt, script.popleft() if script else WORKS)
            else:
                break
        return self

    def turn(self, driven, most=None):
        """Take one input, and make at most `most` decisions."""
        entry, asked = driven.inbox.popleft() if driven.inbox else None, []
        made = []
        for decision in islice(play_turn(driven.run, self.now_ms, entry, asked), most):
            made.append(decision)
            self._carry_out(driven, asked)
        self._carry_out(driven, asked)
        driven.turns.append(Turn(self.now_ms, entry, tuple(made)))
        driven.undecided = len(made) == most
        if self.is_suspicious and not driven.undecided:
            journals.check_nothing_is_overlooked(driven.run)

    def work(self, attempt, outcome):
        attempt.seen = True
        if outcome is QUEUED:
            return
        inbox, where = self.runs[attempt.run].inbox, (attempt.dispatch.path, attempt.dispatch.attempt)
        entry = outcome(*where) if callable(outcome) else None
        if not attempt.claimed:
            assert not (attempt.closed or attempt.answered), f"{where} can no longer be claimed"
            attempt.claimed = True
            inbox.append(inputs.AttemptClaimed(*where, "worker"))
            if attempt.dispatch.action.effect == "write" and not isinstance(
                entry, inputs.AttemptFailed | inputs.AttemptWithdrawn
            ):
                self._take_effect(attempt.dispatch.action.name, attempt.arguments)
        if outcome is HANG:
            return
        if entry is None:
            value = (
                self._result(attempt.dispatch.action.name, attempt.arguments) if outcome is WORKS else outcome
            )
            entry = inputs.AttemptSucceeded(*where, conformer(attempt.output)(value))
        attempt.unknown |= isinstance(entry, inputs.AttemptUnknown)
        attempt.answered |= not isinstance(entry, inputs.AttemptUnknown)
        inbox.append(entry)

    def next_due_ms(self):
        deadlines = [listen.until_ms for listen in self.waits.values() if listen.until_ms is not None]
        return min([*self.timers.values(), *deadlines], default=None)

    def tick(self, due_ms):
        self.now_ms = max(self.now_ms, due_ms)
        for run, fired in [key for key, at_ms in self.timers.items() if at_ms <= due_ms]:
            del self.timers[run, fired]
            self.runs[run].inbox.append(fired)
        self._serve_waits()
        self.settle()

    def _create(self, created):
        assert created.run not in self.runs
        run = Run(self.program_of(created), State(created=created))
        self.runs[created.run] = Driven(run, inbox=deque([created, inputs.RunStarted()]))

    def _take_effect(self, name, arguments):
        if name == "event.emit":
            self.events.append((self.now_ms, inputs.Event(arguments["name"], arguments.get("payload")), None))
            self._serve_waits()
        else:
            self.effects.append(arguments.get("what", arguments.get("request_id")))

    def _result(self, name, given):
        return {
            "shop.add": lambda: given["n"] + given["by"],
            "shop.echo": lambda: given["value"],
            "shop.greet": lambda: " ".join(given[part] for part in ("title", "name") if part in given),
            "shop.lookup": lambda: {"present": given["what"] in self.effects},
            "shop.rank": lambda: {"priority": "high", "at": START},
            "shop.login": lambda: {"user": "ada", "token": "issued-token"},
            "shop.write": lambda: {"id": given["what"]},
            "shop.charge": lambda: {"id": given["request_id"]},
            "time.now": lambda: times.timestamp_at(self.now_ms),
        }.get(name, lambda: None)()

    def _carry_out(self, driven, asked):
        run = driven.run.created.run
        for effect in asked:
            match effect:
                case effects.Dispatch(path=path):
                    assert (run, path, effect.attempt) not in self.attempts
                    step = driven.state.steps[path]
                    output = driven.run.program.output_type(driven.run.node(step))
                    attempt = Attempt(run, effect, reveal(step.input), output, self.now_ms)
                    self.attempts[run, path, effect.attempt] = attempt
                case effects.Revoke():
                    attempt = self.attempts[run, effect.path, effect.attempt]
                    if not attempt.claimed:
                        attempt.seen = attempt.answered = True
                        driven.inbox.append(inputs.AttemptWithdrawn(effect.path, effect.attempt))
                case effects.Close():
                    self.attempts[run, effect.path, effect.attempt].closed = True
                case effects.SetTimer():
                    self.timers[run, effect.fired] = effect.fired.due_ms
                case effects.ClearTimer():
                    self.timers.pop((run, effect.fired), None)
                case effects.Listen():
                    assert (run, effect.path) not in self.waits
                    self.waits[run, effect.path] = effect
                    self._serve_waits()
                case effects.Unlisten():
                    self.waits.pop((run, effect.path), None)
                case effects.Release():
                    driven.takers[effect.number].remove(effect.path)
                    self._serve_waits()
                case effects.StartChild():
                    self._create(effect.created)
                case effects.Send():
                    self.runs[effect.run].inbox.append(effect.input)
        asked.clear()

    def _serve_waits(self):
        for (run, path), listen in list(self.waits.items()):
            driven = self.runs[run]
            number = next(self._matches(run, listen), None)
            if number is not None:
                driven.takers.setdefault(number, set()).add(path)
                event = self.events[number - 1][1]
                driven.inbox.append(inputs.EventReceived(path, listen.wait, number, event, listen.until_ms))
            elif listen.until_ms is not None and listen.until_ms <= self.now_ms:
                driven.inbox.append(inputs.WaitExpired(path, listen.wait))
            else:
                continue
            del self.waits[run, path]

    def _matches(self, run, listen):
        for number, (at_ms, event, addressee) in enumerate(self.events, 1):
            if (
                (number <= (listen.after or 0) and number not in listen.again)
                or not all(map(listen.shares_with, self.runs[run].takers.get(number, ())))
                or addressee not in (None, run)
            ):
                continue
            for wanted in listen.filters:
                is_named = wanted.any_name or event.name == wanted.event_name
                is_seen = is_named and (addressee or at_ms >= wanted.since_ms)
                if is_seen and all(
                    equal(member_at(event.payload, p), reveal(v)) for p, v in wanted.match.items()
                ):
                    yield number
