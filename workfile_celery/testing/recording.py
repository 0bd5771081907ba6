"""A real run's history, as a test of its workflow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from msgspec import UNSET

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.moving.trail import Trail
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn, apply_turn
from workfile_celery.expressions.relations import options_of, outline
from workfile_celery.plan import nodes, times, types
from workfile_celery.plan.typed import Numeral, Typed
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import WITHHELD, Value, conceal
from workfile_celery.runtime.views import RUN_PATH
from workfile_celery.testing.files import with_files_described
from workfile_celery.testing.outline import Outline, is_made_up, shown
from workfile_celery.testing.spans import span_text
from workfile_celery.testing.typed_data import as_written

STAND_IN: Final = "withheld"
# These make of a value's text what the run had.
_GIVE_TYPES: Final = (types.Decimal, types.Uuid, types.Date, types.Timestamp, types.Duration, types.String)


@dataclass
class _Call:
    """`answer` is in the words of a test file."""

    began_ms: int
    answer: dict[str, Value] = field(default_factory=lambda: {"queued": True})
    takes_ms: int = 0


class Recording:
    """Steps that the outline no longer has are left out. A child run is mocked as a whole."""

    def __init__(self, turns: Sequence[Turn], outline: Outline) -> None:
        self._outline = outline
        self._state = State()
        is_moved = any(isinstance(turn.input, inputs.Moved) for turn in turns)
        self._present = Trail(turns).present_paths() if is_moved else {}
        self._calls: defaultdict[str, dict[int | str, _Call]] = defaultdict(dict)
        self._timeline: list[tuple[int, dict[str, Value]]] = []
        self._events: dict[int, tuple[int, dict[str, Value]]] = {}
        self._revoked: set[tuple[str, int]] = set()
        self._actions: dict[str, str] = {}
        self._outcomes: dict[str, str] = {}
        for turn in turns:
            if turn.input is not None and not self._state.ended:
                self._take(turn.at_ms, turn.input)
            for decision in turn.decisions:
                self._see(turn.at_ms, decision)
            apply_turn(self._state, turn)
        self._state.clear_agenda()
        assert self._state.created is not None
        self.created = self._state.created
        self._start_ms = self._state.started_ms or turns[0].at_ms

    def _take(self, at_ms: int, entry: inputs.Input) -> None:
        match entry:
            case inputs.AttemptSucceeded(path=path):
                self._answer(at_ms, path, entry.attempt, {"returns": self._result(path, entry.value)})
            case inputs.AttemptFailed(partial=True, retryable=False):
                self._answer(at_ms, entry.path, entry.attempt, {"unknown": "error"})
            case inputs.AttemptFailed():
                wait = entry.retry_after_ms
                more = {"retryable": entry.retryable or None, "retry_after": wait and span_text(wait)}
                self._answer(at_ms, entry.path, entry.attempt, _failure(entry, more))
            case inputs.AttemptUnknown(cause=cause) if cause != "deadline":
                self._answer(at_ms, entry.path, entry.attempt, {"unknown": cause})
            case inputs.AttemptClaimed():
                self._answer(at_ms, entry.path, entry.attempt, {"hangs": True})
            case inputs.AttemptWithdrawn() if (entry.path, entry.attempt) not in self._revoked:
                # It was handed back and made again, which a test need not repeat.
                self._calls[entry.path].pop(entry.attempt, None)
            case inputs.ChildEnded(path=path) if path not in self._state.steps:
                pass  # Its caller has cancelled it, and did not wait.
            case inputs.ChildEnded(status="succeeded", path=path):
                # A dry run can stop a child short of its outputs.
                outputs = entry.outputs
                if self._state.created and self._state.created.dry_run and outputs == {}:
                    outputs = types.placeholder(self._type_of(path) or types.Object())
                self._answer(at_ms, path, entry.run, {"returns": self._result(path, outputs)})
            case inputs.ChildEnded():
                error = entry.error or inputs.Failure("", "flow.cancelled", "It was cancelled.")
                self._answer(at_ms, entry.path, entry.run, _failure(error, {}))
            case inputs.EventReceived(event=event) if event:
                self._events.setdefault(entry.number, (at_ms, self._sent(entry.path, event)))
            case inputs.CancelRequested():
                self._timeline.append((at_ms, {"cancel": True}))
            case inputs.Resolved(path=path):
                given = self._result(path, entry.value) if entry.how == "value" else True
                self._timeline.append((at_ms, {"resolve": self._shown(path) or RUN_PATH, entry.how: given}))

    def _see(self, at_ms: int, decision: decisions.Decision) -> None:
        match decision:
            case decisions.StepStarted(action=str(action)):
                self._actions[decision.path] = action
            case decisions.AttemptScheduled():
                self._calls[decision.path][decision.attempt] = _Call(at_ms)
            case decisions.ChildStarted():
                self._calls[decision.path][decision.run] = _Call(at_ms, {"hangs": True})
            case decisions.AttemptRevoked():
                self._revoked.add((decision.path, decision.attempt))
            case decisions.Reused(event=event) if event:
                self._timeline.append((at_ms, self._sent(decision.path, event)))
            case decisions.Reused(pause_ms=None, path=path) if self._type_of(path):
                value = {"returns": self._result(path, decision.value)}
                self._calls[path][0] = _Call(at_ms, _failure(decision.error, {}) if decision.error else value)
            case decisions.StepEnded(path=path) if path and not is_made_up(path):
                self._outcomes[self._shown(path)] = decision.outcome

    def _answer(self, at_ms: int, path: str, which: int | str, answer: dict[str, Value]) -> None:
        calls = self._calls[path]
        call = calls.get(which)
        # A late result takes the place of the doubt that it settles, unless another attempt came first.
        settles = call and "unknown" in call.answer and which == list(calls)[-1]
        if call and "hangs" in answer:
            call.answer = answer if "queued" in call.answer else call.answer
        elif call and (settles or call.answer.keys() & {"queued", "hangs"}):
            call.answer, call.takes_ms = answer, at_ms - call.began_ms

    def _shown(self, path: str) -> str:
        """A step that a move has renamed goes by its new name."""
        return shown(self._present.get(path, path))

    def _key(self, path: str) -> str:
        """A step that a front end added can be mocked only by its action."""
        return self._actions.get(path, "") if is_made_up(path) else self._shown(path)

    def _nodes_at(self, path: str) -> list[nodes.Node]:
        selector = self._outline.selector(self._key(path))
        return [step.node for step in self._outline.picked_by(selector) if step.node] if selector else []

    def _type_of(self, path: str) -> Type | None:
        return next(filter(None, map(self._outline.result_type, self._nodes_at(path))), None)

    def _result(self, path: str, value: Value) -> Value:
        return filled(value, self._type_of(path) or types.JSON)

    def _sent(self, path: str, event: inputs.Event) -> dict[str, Value]:
        if event.link:
            return {"link": f"{self._shown(path)}.{event.link}"}
        return {"event": event.name, "payload": self._payload(path, event.payload)}

    def _payload(self, path: str, value: Value) -> Value:
        waits = self._nodes_at(path) or [self._outline.plan.workflow.body]
        declared = [wanted.payload for node in waits for wanted in nodes.subscriptions(node).values()]
        return filled(value, declared[0] if len(declared) == 1 else types.JSON)

    def case(self, *, timed: bool) -> dict[str, Value]:
        """Unless `timed`, each action answers at once, which reads better and seldom matters."""
        created, state, workflow = self.created, self._state, self._outline.plan.workflow
        given = {name: value for name, value in self._inputs().items() if value is not None}
        case: dict[str, Value] = {
            "name": f"run {created.run}",
            "start": times.timestamp_at(self._start_ms),
            "run_id": created.run,
            **({"inputs": given} if given else {}),
        }
        if not isinstance(created.inputs, dict):
            case["inputs"] = filled(created.inputs, types.JSON)
        if created.entry is not None:
            entry = next((e for e in workflow.triggers if e.name == created.entry), None)
            declared = (
                types.JSON if not entry else types.ListOf(entry.payload) if entry.batch else entry.payload
            )
            case |= {"entry": created.entry, "payload": filled(created.payload, declared)}
        moments = sorted([*self._events.values(), *self._timeline], key=lambda moment: moment[0])
        optional = {
            "dry_run": created.dry_run,
            "mocks": dict(self._mocks(timed)),
            "timeline": [{"at": span_text(at_ms - self._start_ms), **what} for at_ms, what in moments],
            "until": None if state.ended else span_text(state.now_ms - self._start_ms),
        }
        return case | {key: value for key, value in optional.items() if value} | {"expect": self._expect()}

    def _inputs(self) -> dict[str, Value]:
        given = filled(self.created.inputs, self._outline.plan.workflow.inputs)
        return given if isinstance(given, dict) else {}

    def _calls_by_key(self) -> dict[str, list[_Call]]:
        found: defaultdict[str, list[_Call]] = defaultdict(list)
        for path, calls in self._calls.items():
            if calls and self._type_of(path):
                found[self._key(path)] += calls.values()
        return {key: sorted(calls, key=lambda call: call.began_ms) for key, calls in found.items()}

    def _mocks(self, timed: bool) -> Iterator[tuple[str, Value]]:
        for key, calls in self._calls_by_key().items():
            answers = [
                call.answer | ({"takes": span_text(call.takes_ms)} if timed and call.takes_ms else {})
                for call in calls
            ]
            yield key, answers[0] if len(answers) == 1 else answers

    def _expect(self) -> dict[str, Value]:
        state = self._state
        # A mock of a child that is held only hangs.
        is_own = state.status != "held" or any(state.steps[path].held for path in state.held)
        status = state.status if is_own else "running" if state.working else "waiting"
        expect: dict[str, Value] = {"status": status}
        if state.ended and (state.ended.status == "succeeded" or state.ended.outputs is not None):
            expect["outputs"] = with_files_described(conceal(state.ended.outputs))
        if state.ended and state.ended.error:
            expect["error"] = {"step": self._shown(state.ended.error.step), "code": state.ended.error.code}
        selectors = {path: self._outline.selector(path) for path in self._outcomes}
        steps = {
            path: self._outcomes[path] for path, s in selectors.items() if s and self._outline.at_work(s) == s
        }
        calls = {key: len(made) for key, made in self._calls_by_key().items()}
        return expect | ({"steps": steps} if steps else {}) | ({"calls": calls} if calls else {})


def _failure(error: inputs.Failure | inputs.AttemptFailed, more: dict[str, Value]) -> dict[str, Value]:
    answer = {
        "fails": error.code,
        "message": error.message,
        "details": filled(error.details, types.JSON),
        **more,
    }
    return {key: value for key, value in answer.items() if value is not None}


def filled(value: Value, declared: Type) -> Value:
    """With something of the right type in the place of each secret, which no history holds.

    A typed value is marked as one, unless `declared` will give it its type.
    """
    while isinstance(declared, types.Refined | types.Nullable):
        declared = declared.inner
    if isinstance(declared, types.Either):
        shape = types.ListOf if type(value) is list else types.Object | types.MapOf
        kind = types.String if value is WITHHELD else shape
        options = options_of(outline(declared))
        declared = next((option for option in options if isinstance(option, kind)), declared)
    if value is WITHHELD:
        return (
            STAND_IN
            if isinstance(declared, types.String | types.Json)
            else with_files_described(types.placeholder(declared))
        )
    if isinstance(value, Typed) and not isinstance(declared, _GIVE_TYPES):
        return as_written(value)
    if isinstance(value, Numeral) and isinstance(declared, types.Decimal):
        return value.digits
    if type(value) is list:
        return [
            filled(item, declared.item if isinstance(declared, types.ListOf) else types.JSON)
            for item in value
        ]
    if type(value) is dict:
        return {name: _filled_member(member, declared, name) for name, member in value.items()}
    return value


def _filled_member(value: Value, owner: Type, name: str) -> Value:
    if isinstance(owner, types.Object) and (known := owner.fields.get(name)):
        return (
            known.default if value is WITHHELD and known.default is not UNSET else filled(value, known.type)
        )
    return filled(value, owner.value if isinstance(owner, types.MapOf) else types.JSON)
