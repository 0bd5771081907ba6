"""Tests of workflows, and of the code that starts them, written in Python."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Final, Self, TypedDict, Unpack

from workfile_celery.client.client import Client
from workfile_celery.client.handle import Run
from workfile_celery.formats.diagnostics import Reporter
from workfile_celery.formats.tree import from_value
from workfile_celery.plan import spelling, times
from workfile_celery.project.project import project_root
from workfile_celery.project.workflow_files import InvalidWorkflow, plan_of
from workfile_celery.sdk.plain import to_plain
from workfile_celery.testing.choices import Cast, ChoiceReader, Choices, check_read
from workfile_celery.testing.fleet.library import Library
from workfile_celery.testing.fleet.operations import Fleet
from workfile_celery.testing.fleet.world import World
from workfile_celery.testing.loops import off_the_loop
from workfile_celery.testing.mocks import as_python
from workfile_celery.testing.playing import WHY_NO_LINK, play, standing_of
from workfile_celery.testing.record import Record
from workfile_celery.testing.reports import story_text, told, trace_text
from workfile_celery.testing.results import Result, SentEvent, Started, result_of
from workfile_celery.testing.subject import Subject
from workfile_celery.testing.suite import failures_of, project_for

_RUNS_REPORTED: Final = 10


class Keys(TypedDict, total=False):
    inputs: Any
    entry: str
    payload: Any
    dry_run: bool
    start: datetime | str
    run_id: str
    timeline: Sequence[Mapping[str, Any]]
    until: timedelta | datetime | str
    expect: Mapping[str, Any]


class Tester:
    """Runs workflows on the real engine, without Redis. Their paths are relative to `folder`.

    Inside its `with` block it is also the fleet of every client and outbox of this process. Testers that are
    given the same `libraries` compile a project's workflows once between them.
    """

    __test__ = False

    def __init__(self, folder: str | Path = ".", libraries: dict[Path, Library] | None = None) -> None:
        self._folder = Path(folder)
        self._subjects: dict[Path, Subject] = {}
        self._cast = Cast()
        self._libraries = {} if libraries is None else libraries
        self._fleet = Fleet(self._new_world)
        self._blocks: list[ExitStack] = []
        # The name, record and start of each run that `run` has played.
        self._played: list[tuple[str, Record, int]] = []

    def _new_world(self) -> World:
        root = project_root(self._folder.resolve()) or Path.cwd()
        return World(self._libraries.setdefault(root, Library(root)), self._cast)

    def __enter__(self) -> Self:
        self._blocks.append(block := ExitStack())
        block.enter_context(self._fleet.intercepting())
        return self

    def __exit__(self, *_: object) -> None:
        self._blocks.pop().close()

    @off_the_loop
    def run(
        self,
        workflow: str | Path,
        *,
        mocks: Mapping[str, Any] | None = None,
        real: str | Sequence[str] = (),
        **keys: Unpack[Keys],
    ) -> Result:
        """Play one run by itself, with the keys of a test in a test file.

        A mock may also be a function of the action's arguments. `real` is as for the method of that name.
        Raises `AssertionError` if `expect` is not met or a mock is wrong or missing, and `WorkfileError`
        if the workflow is invalid.
        """
        __tracebackhide__ = True
        subject, reporter = self._subject(workflow), Reporter(str(self._folder / workflow))
        reader = ChoiceReader(reporter, subject.outline)
        case = reader.case(from_value(to_plain({**keys, "name": "test"})))
        own = reader.chosen(Choices(mocks or {}, [real] if isinstance(real, str) else real))
        check_read(reporter)
        case, record = replace(case, mocks=(*own, *self._cast.given_to(subject))), Record()
        self._played.append((subject.plan.workflow.name, record, case.start_ms))
        if any(mock.is_real for mock in case.mocks):
            # An action may start other runs.
            with self:
                played = play(subject, case, judges=False, record=record)
        else:
            played = play(subject, case, judges=False, record=record)
        if failures := failures_of(played, case, reporter):
            message = f"{told(failures)}\nWhat happened:\n{trace_text(record.lines(case.start_ms))}"
            last = record.raised[-1] if record.raised else None
            if last and last.scrubber:
                # pytest would print the exception and its frames' arguments as they are.
                raise AssertionError(message + last.text())
            raise AssertionError(message) from last.error if last else None
        return result_of(played.standing, record, subject.outline, case.start_ms)

    def _subject(self, workflow: str | Path) -> Subject:
        path = self._folder / workflow
        if path not in self._subjects:
            project = project_for(path)
            self._subjects[path] = Subject(project, plan_of(project, path))
        return self._subjects[path]

    def mock(self, mocks: Mapping[str, Any], *, workflow: str | None = None) -> None:
        """Answer with these mocks from now on: in every workflow that has the key, or in the one named."""
        __tracebackhide__ = True
        self._choose(Choices(mocks, workflow=workflow))

    def real(self, *keys: str, workflow: str | None = None) -> None:
        """Call these steps or actions for real, where no mock answers. `shop.*` is a whole connector."""
        __tracebackhide__ = True
        self._choose(Choices(real=keys, workflow=workflow))

    def _choose(self, choices: Choices) -> None:
        __tracebackhide__ = True
        world = self._fleet.world
        with world.lock:
            if choices.workflow is None:
                known = [
                    *world.workflows(),
                    *self._subjects.values(),
                    *(s.subject for s in world.runs.values()),
                ]
            else:
                known = [world.subject(choices.workflow)]
            found = {key for subject in known for key in choices.within(subject.outline).names}
            for key in sorted(choices.names - found):
                if faulty := world.library.invalid_with(key):
                    raise InvalidWorkflow(faulty)
                hint = spelling.hint(key, set[str]().union(*(subject.outline.keys() for subject in known)))
                raise AssertionError(
                    f"{choices.workflow or 'This project'} has no step or action `{key}`.{hint}"
                )
            self._cast.add(choices)

    @property
    def client(self) -> Client:
        """A client like any other that is made while this tester is their fleet."""
        if not self._blocks:
            raise RuntimeError(
                "This tester is not taking the calls of clients. Use it in a `with` block or, under pytest, "
                "in a test that is not marked workfile_fleet."
            )
        return Client()

    @property
    @off_the_loop
    def started(self) -> list[Started]:
        """The fleet's runs, oldest first, without those that a `wf.call` started."""
        with self._fleet.opened() as world:
            own = [staged.created for staged in world.runs.values() if staged.created.parent is None]
        return [
            Started(
                c.run, c.workflow, as_python(c.inputs), c.entry, as_python(c.payload), Run(self._fleet, c.run)
            )
            for c in own
        ]

    @property
    @off_the_loop
    def events(self) -> list[SentEvent]:
        """The events that were published to the fleet, or to one of its runs, oldest first."""
        with self._fleet.opened() as world:
            sent = [logged.event for logged in world.log.events if logged.event.link is None]
        return [SentEvent(event.name, as_python(event.payload)) for event in sent]

    @property
    def now(self) -> datetime:
        """The time on the fleet's virtual clock."""
        return self._fleet.world.agenda.now()

    @off_the_loop
    def advance(self, by: timedelta | datetime | str = "0s") -> None:
        """Have the fleet do all that is due, while so much time passes, or until that time."""
        __tracebackhide__ = True
        if isinstance(by, datetime):
            by = by - self.now
        by_ms = times.to_ms(times.parse_duration(by) if isinstance(by, str) else by)
        if by_ms < 0:
            raise ValueError(f"The clock cannot go back. It is at {self.now.isoformat()}.")
        self._fleet.advance(by_ms)

    @off_the_loop
    def follow(self, link: str, run: Started | Run | str | None = None) -> None:
        """Confirm a link, given its URL, or as `WAIT.NAME`. Raises `AssertionError` if it does not work.

        A name needs its `run` only if the link is open in several.
        """
        __tracebackhide__ = True
        with self._fleet.opened() as world:
            if not world.follow_link(link.strip(), None if run is None else _id_of(run)):
                raise AssertionError(f"The link {link} does not work now. {WHY_NO_LINK}")

    @off_the_loop
    def result(self, run: Started | Run | str) -> Result:
        """Return one of the fleet's runs as it stands, with its calls. A child's are among its caller's."""
        with self._fleet.opened() as world:
            staged = world.find(_id_of(run))
            while staged.created.parent:
                staged = world.runs[staged.created.parent]
            start_ms = staged.turns[0].at_ms
            return result_of(
                standing_of(staged, start_ms, world.now_ms), staged.record, staged.subject.outline, start_ms
            )

    def report(self) -> str:
        """Return what has happened in the latest runs, with the tracebacks of real actions."""
        parts = [story_text(*played) for played in self._played[-_RUNS_REPORTED:]]
        if self._fleet.was_used:
            world = self._fleet.world
            own = [staged for staged in list(world.runs.values()) if staged.turns and not staged.prefix]
            for staged in own[-_RUNS_REPORTED:]:
                title = f"{staged.created.workflow}, run {staged.id}, {staged.run.state.status}"
                parts.append(story_text(title, staged.record, staged.turns[0].at_ms))
            parts += world.unused[-_RUNS_REPORTED:]
        return "\n".join(parts)


def _id_of(run: Started | Run | str) -> str:
    # A model may keep the id in a UUID column.
    return str(getattr(run, "id", run))
