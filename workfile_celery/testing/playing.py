"""Taking one case from its start, through its timeline, to a verdict."""

from dataclasses import dataclass, field
from typing import Final

from msgspec import UNSET

from workfile_celery.engine import inputs
from workfile_celery.engine.state import ROOT
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.tree import Node
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import Value
from workfile_celery.runtime import resolving
from workfile_celery.runtime.invocation import Suppressed
from workfile_celery.runtime.starting import Request, check_request
from workfile_celery.runtime.views import RUN_PATH
from workfile_celery.sdk.plain import to_plain
from workfile_celery.store.gates import Gates
from workfile_celery.testing import judging
from workfile_celery.testing.cases import TIMELINE, Cancel, Case, Expectation, Follow, Moment, Resolve, Stuck
from workfile_celery.testing.event_log import Logged
from workfile_celery.testing.gates import gates_on
from workfile_celery.testing.judging import Standing
from workfile_celery.testing.mocks import Mocks
from workfile_celery.testing.outline import shown
from workfile_celery.testing.record import Record
from workfile_celery.testing.stage import Stage
from workfile_celery.testing.staged import Staged
from workfile_celery.testing.subject import Subject

WHY_NO_LINK: Final = "Its wait has not begun, or has ended, or the link has expired."


@dataclass(frozen=True)
class Played:
    standing: Standing
    record: Record
    failures: list[Stuck] = field(default_factory=list)


def play(subject: Subject, case: Case, *, judges: bool = True, record: Record | None = None) -> Played:
    """Unless it `judges`, a case that expects nothing need not succeed."""
    stage, record = Stage(case.start_ms), record or Record()
    failures: list[Stuck] = []
    try:
        created, gates = _created(subject, case)
    except WorkfileError as refusal:
        status = "suppressed" if isinstance(refusal, Suppressed) else "rejected"
        error = {"step": RUN_PATH, "code": refusal.code, "message": refusal.message, "details": None}
        standing = Standing(status, error=error)
    else:
        try:
            stage.create(Staged(subject, Mocks(case.mocks), record, created, gates))
            _go_through(stage, case, failures)
        except Stuck as stuck:
            return Played(_standing(stage, case), record, [*failures, stuck])
        standing = _standing(stage, case)
    if judges or case.expect:
        failures += judging.judge_end(case.expect or Expectation(case.node), standing, record)
    return Played(standing, record, failures)


def _created(subject: Subject, case: Case) -> tuple[inputs.RunCreated, Gates]:
    workflow, limits = subject.plan.workflow, subject.project.limits
    given: Value = {} if case.inputs is UNSET else case.inputs
    if workflow.triggers and isinstance(given, dict):
        given = to_plain(subject.project.read_inputs(workflow, without=given)) | given
    request = Request(given, entry=case.entry, payload=case.payload)
    checked = check_request(subject.program(None), request, limits, case.start_ms)
    created = inputs.RunCreated(
        case.run_id,
        workflow.name,
        subject.outline.digest,
        checked.inputs,
        checked.entry,
        checked.payload,
        case.dry_run,
        None if limits == Limits() else limits,
    )
    return created, gates_on(workflow.name, checked.terms)


def _go_through(stage: Stage, case: Case, failures: list[Stuck]) -> None:
    for moment in sorted(case.timeline, key=lambda moment: moment.at_ms):
        at_ms = case.start_ms + moment.at_ms
        if not isinstance(moment.what, inputs.Event | Follow):
            stage.advance(at_ms)
        elif moment.at_ms >= 0:
            # An event that comes at the very moment of a timeout is in time.
            stage.advance(at_ms, times_out=False)
        _happen(stage, case, moment, failures)
    stage.advance(None if case.until_ms is None else case.start_ms + case.until_ms)


def _happen(stage: Stage, case: Case, moment: Moment, failures: list[Stuck]) -> None:
    record = stage.runs[case.run_id].record
    match moment.what:
        case inputs.Event() as event:
            record.note(case.start_ms + moment.at_ms, "", f"event {event.name}")
            stage.publish(Logged(case.start_ms + moment.at_ms, event))
        case Follow() as follow:
            if not (found := stage.open_links(stage.runs.values(), follow)):
                message = f"The link `{follow.link}` of `{follow.selector.key}` does not work by then."
                raise Stuck(TIMELINE, moment.node, message, WHY_NO_LINK)
            stage.follow(*found[0], follow.link)
        case Cancel():
            if ended := stage.runs[case.run_id].run.state.ended:
                raise Stuck(
                    TIMELINE, moment.node, f"The run cannot be cancelled: it has {ended.status} by then."
                )
            record.note(stage.now_ms, "", "an operator cancels the run")
            stage.post(case.run_id, inputs.CancelRequested())
        case Resolve() as resolve:
            _resolve(stage, resolve, moment.node)
        case Expectation() as expectation:
            failures += judging.judge(expectation, _standing(stage, case), record)


def _resolve(stage: Stage, resolve: Resolve, node: Node) -> None:
    held = [
        (name, staged.run, step, staged.whole(path))
        for name, staged in stage.runs.items()
        for path in sorted(staged.run.state.held)
        if (step := staged.run.state.steps[path]).held
    ]
    for name, run, step, path in held:
        action = getattr(run.node(step), "action", None)
        if resolve.selector.picks(path, action) if resolve.selector else path == ROOT:
            try:
                resolved = resolving.resolution(run, step, resolve.how, resolve.value)
            except WorkfileError as refusal:
                raise Stuck(TIMELINE, node, refusal.message) from None
            stage.runs[name].record.note(stage.now_ms, path, f"an operator resolves it ({resolve.how})")
            stage.post(name, resolved)
            return
    others = ", ".join(shown(path) or RUN_PATH for *_, path in held)
    key = resolve.selector.key if resolve.selector else RUN_PATH
    raise Stuck(TIMELINE, node, f"`{key}` is not held by then.", f"Held: {others}." if others else None)


def _standing(stage: Stage, case: Case) -> Standing:
    return standing_of(stage.runs[case.run_id], case.start_ms, stage.now_ms)


def standing_of(staged: Staged, start_ms: int, now_ms: int) -> Standing:
    state = staged.run.state
    if ended := state.ended:
        error = ended.error and ended.error.as_value() | {"step": shown(ended.error.step)}
        return Standing(ended.status, state.now_ms - start_ms, ended.outputs, error)
    return Standing(state.status, now_ms - start_ms)
