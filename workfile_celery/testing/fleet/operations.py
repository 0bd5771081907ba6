"""What a client or an outbox asks of a fleet, answered in memory."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Final

from workfile_celery.client import events, migrating, retries, standing
from workfile_celery.client.deferred import Call, Emit, Start, Trigger
from workfile_celery.client.erasing.reports import Erasure, ErasureRecord
from workfile_celery.client.migrating import MigrationRequest, Move
from workfile_celery.client.operations import Admitted, How, substituted
from workfile_celery.client.paging import Page
from workfile_celery.client.retries import Retried
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session
from workfile_celery.engine.inputs import AttemptUnknown, CancelRequested, Event, Resumed, Suspended
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.files import is_test
from workfile_celery.outbox import redirected
from workfile_celery.plan.values import Value
from workfile_celery.project.settings import Settings
from workfile_celery.project.workflow_files import files_at, plan_of
from workfile_celery.runtime import abandoning, resolving
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.runtime.starting import Request
from workfile_celery.runtime.views import RunSummary, RunView
from workfile_celery.store.deployments import State
from workfile_celery.testing.answers import LEASE_MS
from workfile_celery.testing.cases import MOCK, Stuck
from workfile_celery.testing.fleet import viewing
from workfile_celery.testing.fleet.erasing import Eraser
from workfile_celery.testing.fleet.moving import StagedVersions
from workfile_celery.testing.fleet.world import World
from workfile_celery.testing.gates import CODEC
from workfile_celery.testing.loops import off_the_loop
from workfile_celery.testing.subject import Subject
from workfile_triggers.admission import Incoming
from workfile_triggers.binding import bind

_is_working: Final = ContextVar("is_working", default=False)
_HOW_TO_ANSWER: Final = "Give mocks with workfile.mock(), and make actions real with workfile.real()."


class Fleet:
    """The `Operations` of a client. Only `advance` and `wait` make attempts, in the caller's thread."""

    def __init__(self, make_world: Callable[[], World]) -> None:
        self._make_world = make_world
        self._making = threading.Lock()
        self._world: World | None = None
        self._flushes: list[Callable[[], object]] = []
        self._eraser = Eraser()
        self._worker = threading.Lock()
        self._failure: BaseException | None = None

    @property
    def world(self) -> World:
        """It is made when first needed, by when a test has frozen the time or changed its folder."""
        with self._making:
            self._world = self._world or self._make_world()
            return self._world

    @property
    def was_used(self) -> bool:
        return self._world is not None

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        with substituted(self), redirected(self) as flush:
            self._flushes.append(flush)
            try:
                yield
            finally:
                self._flushes.remove(flush)

    @contextmanager
    def opened(self) -> Iterator[World]:
        """Give the block the world to itself, with all that outboxes hold sent, and decide on what it did."""
        if self._flushes:
            self._flushes[-1]()
        with self._locked() as world:
            yield world

    @contextmanager
    def _locked(self) -> Iterator[World]:
        with self.world.lock:
            if self._failure:
                raise self._failure
            yield self.world
            with self._playing():
                self.world.settle()

    @contextmanager
    def _playing(self) -> Iterator[None]:
        """A run that was left in the middle of a turn cannot go on, even if the caller swallows the error."""
        __tracebackhide__ = True
        try:
            yield
        except Stuck as stuck:
            advice = (
                f"{stuck.help or ''}\n{_HOW_TO_ANSWER}" if stuck.code == MOCK else "Give the wait a bound."
            )
            self._failure = AssertionError(f"{stuck.message} {advice}")
            raise self._failure from None
        except BaseException as error:
            self._failure = error
            raise

    def advance(self, by_ms: int | None, is_done: Callable[[], object] = bool) -> None:
        """Do all that is due, as time passes. Without `by_ms`, go on until nothing more is."""
        with self._as_the_worker():
            with self.opened() as world:
                until_ms = None if by_ms is None else world.now_ms + by_ms
            with self._playing():
                self.world.advance(until_ms, is_done=is_done)

    @contextmanager
    def _as_the_worker(self) -> Iterator[None]:
        """Keep other threads from moving the clock while this one is in a real action, which may itself."""
        if _is_working.get():
            yield
            return
        with self._worker:
            token = _is_working.set(True)
            try:
                yield
            finally:
                _is_working.reset(token)

    def check(self, call: Call) -> None:
        """Raise the refusal that an outbox's call would meet for its name or its values."""
        with self._locked() as world:
            match call:
                case Start():
                    world.check_start(world.subject(call.workflow), call.request(), is_deployed=True)
                case Trigger():
                    world.admission.check(world.subject(call.workflow), call.entry, call.payload)
                case Emit():
                    self._event(call.event, call.payload)

    def send(self, row: str, call: Call) -> None:
        with self._locked() as world:
            match call:
                case Start():
                    world.start(world.subject(call.workflow), call.request(row), is_deployed=True)
                case Trigger():
                    world.admission.deliver(world.subject(call.workflow), call.entry, call.payload, call.id)
                case Emit():
                    world.send(self._event(call.event, call.payload), call.id, call.run)

    def _event(self, name: str, payload: Value) -> Event:
        return events.checked_event(
            Session(Settings(may_embed=False), self.world.library.project), name, payload
        )

    def subject_at(self, path: Path) -> Subject:
        project = self.world.library.project
        return Subject(project, plan_of(project, path))

    @off_the_loop
    def start(self, workflow: str | Path, request: Request) -> str:
        with self.opened() as world:
            if isinstance(workflow, str):
                return world.start(world.subject(workflow), request, is_deployed=True)
            return world.start(self.subject_at(workflow), request, is_deployed=False)

    @off_the_loop
    def trigger(self, workflow: str, entry: str | None, event: Incoming) -> Admitted:
        with self.opened() as world:
            return world.admission.deliver(world.subject(workflow), entry, event.payload, event.id)

    @off_the_loop
    def emit(self, event: str, payload: Value, id: str | None, run: str | None) -> None:
        with self.opened() as world:
            world.send(self._event(event, payload), id, run)

    @off_the_loop
    def deploy(self, paths: Sequence[Path]) -> dict[str, int]:
        with self.opened() as world:
            found = {file.resolve() for path in paths for file in files_at(path, with_tests=False)}
            subjects: dict[str, Subject] = {}
            for subject in (self.subject_at(file) for file in sorted(found) if not is_test(file)):
                bind(subject.project, subject.plan, CODEC, ())
                if subjects.setdefault(name := subject.plan.workflow.name, subject) is not subject:
                    raise WorkfileError("deployment.conflict", f"Two of those files are the workflow {name}.")
            for name, subject in subjects.items():
                active, version = world.deployed.get(name, (None, 0))
                if name in world.completed and not world.has_unfinished(name):
                    world.completed.remove(name)
                    active = None
                if active is None or active.outline.digest != subject.outline.digest:
                    world.deployed[name] = subject, version + 1
                    world.versions[name, version + 1] = subject.outline.digest
                    world.subjects[subject.outline.digest] = subject
            return {name: world.deployed[name][1] for name in subjects}

    @off_the_loop
    def complete(self, workflow: str) -> State:
        with self.opened() as world:
            name = world.complete(workflow)
        with self.opened() as world:
            return "completing" if world.has_unfinished(name) else "archived"

    @off_the_loop
    def select(self, selector: Selector, statuses: Sequence[str]) -> Iterable[RunSummary]:
        with self.opened() as world:
            found = viewing.page(world, selector, None, len(world.runs) + 1).items
        return [run for run in found if selector.status or run.status in statuses]

    @off_the_loop
    def runs(self, selector: Selector, cursor: str | None, limit: int) -> Page[RunSummary]:
        with self.opened() as world:
            return viewing.page(world, selector, cursor, limit)

    @off_the_loop
    def erase(self, selector: Selector, run: str | None, apply: bool) -> Erasure:
        with self.opened() as world:
            return self._eraser.erase(world, selector, run, apply=apply)

    def erasures(self) -> list[ErasureRecord]:
        return self._eraser.records[::-1]

    @off_the_loop
    def summary(self, run: str) -> RunSummary:
        with self.opened() as world:
            return viewing.summary(world, run)

    @off_the_loop
    def view(self, run: str) -> RunView:
        with self.opened() as world:
            return viewing.view(world, run)

    @off_the_loop
    def wait(self, run: str, timeout_s: float | None) -> RunSummary:
        with self.opened() as world:
            state = world.find(run).run.state
        by_ms = None if timeout_s is None or timeout_s == math.inf else max(0, int(timeout_s * 1000))
        self.advance(by_ms, lambda: state.ended)
        with self.opened() as world:
            seen = viewing.summary(world, run)
        if by_ms is None and not state.ended:
            # On a real fleet the caller would wait for ever.
            raise TimeoutError(
                f"Run {run} is {seen.status}, and nothing in this test is due that could end it."
            )
        return seen

    @off_the_loop
    def cancel(self, run: str, undo: bool) -> None:
        with self.opened() as world:
            staged = world.find(run)
            if not staged.run.state.ended:
                staged.record.note(world.now_ms, staged.prefix, "a client cancels the run")
                world.post(run, CancelRequested(skips_undos=not undo))

    @off_the_loop
    def standing_writes(self, run: str) -> list[standing.StandingWrite]:
        with self.opened() as world:
            found = standing.writes_of(
                run,
                lambda id: viewing.view(world, id),
                lambda view: world.runs[view.id].run.program.plan.actions,
            )
            return list(found)

    @off_the_loop
    def set_suspended(self, run: str, suspended: bool) -> bool:
        with self.opened() as world:
            staged = world.find(run)
            if staged.run.state.ended:
                return False
            verb = "suspends" if suspended else "resumes"
            staged.record.note(world.now_ms, staged.prefix, f"a client {verb} the run")
            world.post(run, Suspended() if suspended else Resumed())
            return True

    @off_the_loop
    def migrate(self, runs: Sequence[RunSummary], request: MigrationRequest, apply: bool) -> Iterable[Move]:
        with self.opened() as world:
            return list(migrating.migrate(StagedVersions(world), runs, request, apply=apply))

    @off_the_loop
    def abandon(self, run: str, path: str, attempt: int | None) -> None:
        with self.opened() as world:
            staged = world.find(run)
            step = staged.run.state.steps.get(path)
            made = step.attempts if step else None
            if not (made and made.claimed and made.outcome is None and attempt in (None, made.number)):
                raise abandoning.not_running(run, path, attempt)
            world.post(run, AttemptUnknown(path, made.number, "abandoned", quiet_in_ms=LEASE_MS))
            staged.record.note(world.now_ms, staged.whole(path), "a client abandons its attempt")

    @off_the_loop
    def resolve(self, run: str, path: str, how: How, value: Value, hold: int | None) -> None:
        with self.opened() as world:
            staged = world.find(run)
            step = resolving.held_step(viewing.view(world, run), staged.run.state, path, hold)
            world.post(run, resolving.resolution(staged.run, step, how, value))
            staged.record.note(world.now_ms, staged.whole(step.path), f"a client resolves it ({how})")

    @off_the_loop
    def retry(
        self, run: str, request: RetryRequest, against: Path | None, force: bool, accept: Sequence[str] | None
    ) -> Retried:
        with self.opened() as world:
            if against:
                request = replace(request, against=self.subject_at(against).plan)
            original = viewing.summary(world, run)
            return retries.retry_among(viewing.PastRuns(world), original, request, force=force, accept=accept)
