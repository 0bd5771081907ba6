"""What a fleet would keep in Redis: its deployments, its runs, and the ids that it has seen."""

import functools
import hashlib
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Final

from workfile_celery.engine.inputs import Event, Input, Moved, RunCreated
from workfile_celery.engine.labels import OwnLabels, with_inherited
from workfile_celery.engine.program import Program
from workfile_celery.engine.takers import why_untakeable
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import identity, reveal
from workfile_celery.project.workflow_files import InvalidWorkflow
from workfile_celery.runtime import starting
from workfile_celery.runtime.invocation import checked_terms
from workfile_celery.runtime.starting import Request
from workfile_celery.sdk.plain import to_plain
from workfile_celery.store import journal
from workfile_celery.store.deployments import BoundEntry, VersionRecord, archived, completing
from workfile_celery.store.gates import Gates
from workfile_celery.testing.cases import Follow
from workfile_celery.testing.choices import Cast
from workfile_celery.testing.event_log import Logged
from workfile_celery.testing.fleet.admission import Admission
from workfile_celery.testing.fleet.library import Library
from workfile_celery.testing.gates import gates_on
from workfile_celery.testing.record import Record
from workfile_celery.testing.stage import Stage
from workfile_celery.testing.staged import Staged
from workfile_celery.testing.subject import Subject
from workfile_triggers.binding import configurations, wiring_of

_LINKS: Final = "https://example.invalid/links/"


class World(Stage):
    """Its clock starts at the real time, since the code under test works its own times out from that."""

    def __init__(self, library: Library, cast: Cast) -> None:
        super().__init__(int(time.time() * 1000))
        self.library = library
        self.admission = Admission(self, self.add_run)
        # Those that a test has deployed itself, with their versions' numbers.
        self.deployed: dict[str, tuple[Subject, int]] = {}
        # The digests of those versions, by name and number.
        self.versions: dict[tuple[str, int], str] = {}
        # By digest, all that has been deployed or run.
        self.subjects: dict[str, Subject] = {}
        # By URL, a link's run, wait and name.
        self.links: dict[str, tuple[str, str, str]] = {}
        # The workflows that are completing, or archived since.
        self.completed: set[str] = set()
        self.retried_as: dict[str, str] = {}
        # What became of the events that started no run, and whose sender was not told.
        self.unused: list[str] = []
        self._cast = cast
        self._topics = functools.cache(_topics)
        self._keys: dict[tuple[str, str], tuple[str, set[str], int]] = {}
        self._event_ids: dict[tuple[str, str | None, str], int] = {}

    def subject(self, name: str) -> Subject:
        """Return the workflow that is to take a start or an event."""
        subject = self.active(name)
        if (name := subject.plan.workflow.name) in self.completed:
            raise completing(name) if self.has_unfinished(name) else archived(name)
        return subject

    def complete(self, workflow: str) -> str:
        """Have the workflow take nothing new, and start its batches. Returns the name it is listed under."""
        name = self.active(workflow).plan.workflow.name
        self.completed.add(name)
        self.admission.close_groups(name)
        return name

    def has_unfinished(self, name: str) -> bool:
        return any(s.created.workflow == name and not s.run.state.ended for s in self.runs.values())

    def active(self, name: str) -> Subject:
        for subject, _ in self.deployed.values():
            if subject.plan.workflow.answers_to(name):
                return subject
        return self.library.named(name)

    def find(self, run: str) -> Staged:
        if run not in self.runs:
            raise journal.no_such_run(run)
        return self.runs[run]

    def check_start(self, subject: Subject, request: Request, *, is_deployed: bool) -> RunCreated:
        project, workflow, given = subject.project, subject.plan.workflow, request.inputs
        if is_deployed and isinstance(given, dict):
            given = to_plain(project.read_inputs(workflow, without=given)) | given
        checked = starting.check_request(subject.program(None), Request(given), project.limits, self.now_ms)
        return RunCreated(
            request.run or str(uuid.uuid4()),
            workflow.name,
            subject.outline.digest,
            checked.inputs,
            checked.entry,
            checked.payload,
            request.dry_run,
            None if project.limits == Limits() else project.limits,
        )

    def start(self, subject: Subject, request: Request, *, is_deployed: bool) -> str:
        created = self.check_start(subject, request, is_deployed=is_deployed)
        if request.idempotency_key is not None:
            # A repeat is a request that came the same, or that would start the same run.
            key = created.workflow, request.idempotency_key
            asked = {
                identity(reveal([inputs, request.dry_run])) for inputs in (request.inputs, created.inputs)
            }
            run, earlier, until_ms = self._keys.get(key, ("", set(), self.now_ms))
            if self.now_ms < until_ms:
                if asked.isdisjoint(earlier):
                    raise starting.conflict(run)
                return run
            self._keys[key] = created.run, asked, self.now_ms + subject.project.retention.idempotency_ms
        terms = checked_terms(subject.program(None), created.inputs, created.entry, created.payload)
        self.add_run(subject, created, gates_on(created.workflow, terms), len(self.log.events), terms.labels)
        return created.run

    def add_run(
        self,
        subject: Subject,
        created: RunCreated,
        gates: Gates,
        since: int,
        own: OwnLabels,
        told: Sequence[Input] = (),
    ) -> None:
        mocks, labels = self._cast.mocks_of(subject), with_inherited(own, {})
        self.create(Staged(subject, mocks, Record(), created, gates, since=since, labels=labels), told)

    def create(self, staged: Staged, before_start: Sequence[Input] = ()) -> None:
        staged.run.link_url = self._link_url
        self.subjects[staged.subject.outline.digest] = staged.subject
        super().create(staged, before_start)

    def program_of(self, created: RunCreated) -> Program:
        return self.subjects[created.digest].program(created.callee)

    def move_to(self, subject: Subject, staged: Staged, moved: Moved, program: Program) -> None:
        staged.record.note(self.now_ms, staged.prefix, f"a client moves the run to version {moved.version}")
        staged.subject = self.subjects[subject.outline.digest] = subject
        if not staged.created.parent:
            staged.mocks = self._cast.mocks_of(subject)
        self.move(staged, moved, program)

    def _link_url(self, run: str, path: str, name: str) -> str:
        url = _LINKS + hashlib.sha256(f"{run} {path} {name}".encode()).hexdigest()[:32]
        self.links[url] = run, path, name
        return url

    def follow_link(self, link: str, run: str | None) -> bool:
        """Follow a link by its URL, or as `WAIT.NAME`. Returns whether it worked."""
        if link in self.links:
            run, path, name = self.links[link]
            # Its run may have been erased.
            staged = self.runs.get(run)
            step = staged.run.state.steps.get(path) if staged else None
            found = [(staged, step)] if staged and step and self.is_open(staged, step, name) else []
        else:
            wait, _, name = link.rpartition(".")
            runs = [s for s in self.runs.values() if run is None or s.record is self.find(run).record]
            named = ((staged, staged.subject.outline.selector(wait)) for staged in runs)
            found = [
                each for staged, key in named if key for each in self.open_links([staged], Follow(key, name))
            ]
        if len(found) > 1:
            waits = ", ".join(f"{staged.whole(step.path)} of run {staged.id}" for staged, step in found[:5])
            raise AssertionError(f"The link {link} is open at several waits: {waits}. Say which.")
        for staged, step in found:
            self.follow(staged, step, name)
        return bool(found)

    def send(self, event: Event, id: str | None, run: str | None) -> None:
        """Publish an event from outside, unless its id has been seen."""
        if id is not None and self.now_ms < self._event_ids.get((event.name, run, id), self.now_ms):
            return
        if run is not None:
            staged = self.find(run)
            if staged.run.state.ended:
                raise WorkfileError("run.ended", f"Run {run} has ended, and takes no events.")
            if reason := why_untakeable(staged.run, event):
                raise WorkfileError(
                    "event.mismatch", f"Run {run} cannot take this event: {reason.rstrip('.')}."
                )
        self.publish(Logged(self.now_ms, event, run))
        if id is not None:
            self._event_ids[event.name, run, id] = self.now_ms + self.library.project.retention.events_ms

    def publish(self, logged: Logged) -> None:
        listeners = [] if logged.run else list(self._listeners(logged.event.name))
        super().publish(logged)
        if faulty := self.library.invalid_with(logged.event.name):
            fault = InvalidWorkflow(faulty).message
            self.unused.append(f"An invalid workflow names the event {logged.event.name}: {fault}")
        for subject, entry in listeners:
            receipt = self.admission.offer(subject, entry, logged.event.payload)
            if receipt.reason:
                about = f"The event {logged.event.name} started no run of {subject.plan.workflow.name}"
                self.unused.append(f"{about} ({receipt.disposition}): {receipt.reason}")

    def workflows(self) -> list[Subject]:
        """Return all that count as deployed, to look at and not to run."""
        others = (each for each in self.library.offline() if each.plan.workflow.name not in self.deployed)
        return [*(subject for subject, _ in self.deployed.values()), *others]

    def _listeners(self, event: str) -> Iterator[tuple[Subject, str]]:
        for subject in self.workflows():
            workflow = subject.plan.workflow
            for topic, entry in self._topics(subject):
                if topic == f"event:{event}" and workflow.name not in self.completed:
                    yield self.subject(workflow.qualified_name or workflow.name), entry


def _topics(subject: Subject) -> list[tuple[str, str]]:
    plan = subject.plan
    listening = [entry for entry in plan.workflow.triggers if entry.trigger.kind in ("event", "lifecycle")]
    if not listening:
        return []
    # Not `bind`, which would need every input of a workflow that the test may have nothing to do with.
    configs = configurations(subject.project, plan, listening)
    entries = {entry.name: BoundEntry(configs.get(entry.name, {})) for entry in plan.workflow.triggers}
    return wiring_of(plan, VersionRecord(subject.outline.digest, entries=entries)).topics
