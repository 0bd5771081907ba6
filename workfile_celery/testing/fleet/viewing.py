"""The runs of a test's fleet, as a client reads and retries them."""

from collections.abc import Iterator

from workfile_celery.client import paging, selection
from workfile_celery.client.paging import Page
from workfile_celery.client.selection import Selector
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.inputs import Input, RunCreated
from workfile_celery.engine.program import Program
from workfile_celery.engine.turns import Turn
from workfile_celery.plan import times
from workfile_celery.plan.values import conceal
from workfile_celery.plan.workflow import Plan
from workfile_celery.runtime.retrying import Proposal
from workfile_celery.runtime.views import RunSummary, RunView, StepProgress, error_value
from workfile_celery.runtime.views.progress import Steps
from workfile_celery.store.gates import with_trigger_gates
from workfile_celery.testing.fleet.world import World
from workfile_celery.testing.gates import CODEC, gates_on
from workfile_celery.testing.subject import Subject


def summary(world: World, run: str) -> RunSummary:
    staged = world.find(run)
    created, state, gate = staged.created, staged.run.state, world.gatekeeper.gate_of(run)
    found = RunSummary(
        run,
        created.workflow,
        created.digest,
        state.status,
        created.parent,
        times.timestamp_at(staged.turns[0].at_ms if staged.turns else world.now_ms),
        None if state.started_ms is None else times.timestamp_at(state.started_ms),
        times.timestamp_at(state.now_ms) if state.ended else None,
        note=gate and f"It waits for its {gate}.",
        retry_of=created.retry_of,
        retried_as=world.retried_as.get(run),
        suspended=state.suspended and not state.ended,
        labels=dict(staged.labels),
    )
    if ended := state.ended:
        found.outputs, found.error = conceal(ended.outputs), error_value(ended.error)
        found.undo_errors = [error_value(failure) for failure in ended.undo_errors]
        found.in_doubt = [error_value(failure) for failure in state.in_doubt.values()]
    return found


def view(world: World, run: str) -> RunView:
    staged, found, steps = world.find(run), RunView(**vars(summary(world, run))), Steps()
    found.describe_start(staged.created)
    for turn in staged.turns:
        steps.take_turn(turn, turn.at_ms)
    for step in steps.describe(found).steps:
        kept = staged.record.kept.get(staged.whole(step.path))
        if kept and not step.ended_at:
            if kept.progress and kept.progress_ms:
                step.progress = StepProgress(
                    *kept.progress, kept.attempt, times.timestamp_at(kept.progress_ms)
                )
            step.checkpoint_at = times.timestamp_at(kept.checkpoint_ms) if kept.checkpoint_ms else None
    return found


def page(world: World, selector: Selector, cursor: str | None, limit: int) -> Page[RunSummary]:
    since_ms, until_ms = selection.period_of(selector, world.now_ms)
    after = paging.position_of(cursor)
    lookup = selector.lookup(_digests(world, selector.workflow, selector.version))

    def is_wanted(run: RunSummary) -> bool:
        created_ms = times.epoch_ms(times.parse_timestamp(run.created_at))
        return (
            selector.workflow in (None, run.workflow, world.runs[run.id].run.program.workflow.qualified_name)
            and selector.status in (None, run.status)
            and (since_ms is None or since_ms <= created_ms)
            and (until_ms is None or created_ms < until_ms)
            and (lookup is None or lookup.finds(run.id, run.digest, run.labels))
            and selection.is_at_fault(selector, run, lambda id: view(world, id))
        )

    positions = (place for place in reversed(list(enumerate(world.runs))) if after is None or place < after)
    return paging.page_of(positions, lambda ids: {id: summary(world, id) for id in ids}, is_wanted, limit)


def _digests(world: World, workflow: str | None, version: str | None) -> list[str] | None:
    """Return the plans of a version. A workflow that the test has not deployed has its file as version 1."""
    if version is None or (number := selection.version_number(version)) is None:
        return None if version is None else [version.strip()]
    subjects = [world.active(workflow)] if workflow else [staged.subject for staged in world.runs.values()]
    first = {(each.plan.workflow.name, 1): each.outline.digest for each in reversed(subjects)}
    names = {each.plan.workflow.name for each in subjects} | {
        name for name, _ in world.versions if not workflow
    }
    versions = first | world.versions
    digests = [versions[name, number] for name in names if (name, number) in versions]
    if not digests and number != 1:
        raise selection.no_such_version(workflow, number)
    return digests


class PastRuns:
    """The `Runs` of a retry."""

    def __init__(self, world: World) -> None:
        self._world = world

    def summary(self, run: str) -> RunSummary | None:
        return summary(self._world, run) if run in self._world.runs else None

    def turns(self, run: str) -> Iterator[Turn]:
        for turn in self._world.runs[run].turns:
            # As a journal gives them back, once the run has ended and its secrets are gone.
            data = CODEC.pack((turn.input, turn.decisions)).data
            yield Turn(turn.at_ms, *CODEC.unpack(data, tuple[Input | None, tuple[Decision, ...]]))

    def program(self, created: RunCreated) -> Program:
        return self._world.program_of(created)

    def check_runnable(self, plan: Plan) -> None:
        """A test needs no key and no address."""

    def now_ms(self) -> int:
        return self._world.now_ms

    def start(self, proposal: Proposal) -> str:
        world, created = self._world, proposal.created
        assert created.retry_of is not None
        original = world.runs[created.retry_of]
        subject = original.subject
        if created.digest != original.created.digest:
            subject = Subject(subject.project, proposal.program.plan)
        gates = with_trigger_gates(gates_on(created.workflow, proposal.terms), original.gates)
        world.add_run(
            subject, created, gates, len(world.log.events), proposal.terms.labels, [proposal.recalled]
        )
        world.retried_as[created.retry_of] = created.run
        return created.run
