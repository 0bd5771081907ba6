"""A read-only view of one run, with the questions that every kind of node asks."""

from collections.abc import Callable, Iterator, Mapping
from typing import Final, TypeAlias

from workfile_celery.engine.decisions import Paused, Role, ScopeOpened
from workfile_celery.engine.inputs import RunCreated
from workfile_celery.engine.program import Program
from workfile_celery.engine.state import Scope, State, Step, join_path
from workfile_celery.plan import nodes, times
from workfile_celery.plan.conform import Mismatch
from workfile_celery.plan.expressions import CLOCK, SCOPE, Expr
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.types import Object
from workfile_celery.plan.values import Fault, Value, check_size, reveal
from workfile_celery.plan.workflow import TriggerEntry

_DEFAULT_LIMITS: Final = Limits()
_END_OF_TIME_MS: Final = 253_402_300_799_000

# A pure function from a run's id, a wait's path and a link's name to the link's URL.
LinkUrl: TypeAlias = Callable[[str, str, str], str]


def placeholder_url(run: str, path: str, name: str) -> str:
    """Return a URL that leads nowhere, for a run that nobody can answer: a test, a dry run, a replay."""
    return f"https://example.invalid/links/{path}.{name}"


class Run:
    def __init__(self, program: Program, state: State) -> None:
        assert state.created is not None
        self.program = program
        self.state = state
        self.created: RunCreated = state.created
        self.limits = self.created.limits or _DEFAULT_LIMITS
        self.link_url: LinkUrl = placeholder_url
        self._root_bindings: dict[str, Value] | None = None

    def node(self, step: Step) -> nodes.Node:
        if step.scope is None:
            return self.program.workflow.body
        return self.program.blocks[self.state.scopes[step.scope].address][step.index]

    def trigger_entry(self) -> TriggerEntry | None:
        return next((e for e in self.program.workflow.triggers if e.name == self.created.entry), None)

    def evaluate(self, expr: Expr, scope: str | None, extra: Mapping[str, Value] | None = None) -> Value:
        """The value, with its secrets still wrapped."""
        return self.program.expression(expr)(_Visible(self, scope, extra))

    def produce(self, expr: Expr, scope: str | None, extra: Mapping[str, Value] | None = None) -> Value:
        """A value that will be recorded, and so must be of bounded size."""
        value = self.evaluate(expr, scope, extra)
        check_size(value, self.limits.value_bytes)
        return value

    def holds(
        self, condition: Expr | None, scope: str | None, extra: Mapping[str, Value] | None = None
    ) -> bool:
        return condition is None or reveal(self.evaluate(condition, scope, extra)) is True

    def duration_ms(self, expr: Expr, scope: str | None, what: str) -> int:
        try:
            span_ms = times.to_ms(times.parse_duration(reveal(self.evaluate(expr, scope))))
        except (ValueError, AttributeError):
            raise Fault(f"The {what} is not a duration.") from None
        if span_ms < 0:
            raise Fault(f"The {what} is negative.")
        return min(span_ms, _END_OF_TIME_MS)

    def after(self, span_ms: int) -> int:
        return min(self.state.now_ms + span_ms, _END_OF_TIME_MS)

    def arguments(self, value: Value, declared: Object, subject: str, code: str) -> Value:
        try:
            return self.program.arguments_conformer(declared)(value)
        except Mismatch as mismatch:
            raise Fault(mismatch.describe(subject), code) from None

    def root_bindings(self) -> dict[str, Value]:
        if self._root_bindings is None:
            created = self.created
            run = {
                "id": created.run,
                "started_at": times.timestamp_at(self.state.started_ms or 0),
                "dry_run": created.dry_run,
                "parent": created.parent,
            }
            self._root_bindings = {"run": run, "inputs": created.inputs}
            if created.entry is not None:
                self._root_bindings |= {entry.name: None for entry in self.program.workflow.triggers}
                self._root_bindings |= {"trigger": {"name": created.entry}, created.entry: created.payload}
        return self._root_bindings


class _Visible(Mapping[str, Value]):
    """The bindings that an expression sees, innermost first."""

    __slots__ = ("_extra", "_run", "_scope")

    def __init__(self, run: Run, scope: str | None, extra: Mapping[str, Value] | None) -> None:
        self._run = run
        self._scope = scope
        self._extra = extra

    def _layers(self) -> Iterator[Mapping[str, Value]]:
        if self._extra:
            yield self._extra
        state = self._run.state
        for scope in state.lexical_chain(self._scope):
            yield scope.bindings
        if state.projected:
            yield state.projected
        yield self._run.root_bindings()
        yield state.variables
        yield {CLOCK: state.now_ms, SCOPE: self._scope}

    def __getitem__(self, name: str) -> Value:
        for layer in self._layers():
            if name in layer:
                return layer[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for layer in self._layers() for name in layer})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def pause_until(step: Step, until_ms: int) -> Paused | None:
    """Ask for the step's pause, or say nothing if it is already asked for."""
    return Paused(step.path, until_ms) if step.pause_ms is None else None


def open_handler(step: Step, role: Role, label: str, bindings: dict[str, Value]) -> ScopeOpened:
    """A scope under a reserved segment. One that runs again for a step is numbered: `(reconcile)[1]`."""
    segment, earlier = f"({role})", step.handlers.get(role, 0)
    path = join_path(step.path, f"{segment}[{earlier}]" if earlier else segment)
    return ScopeOpened(path, step.path, label, role, bindings)


def only_scope(run: Run, step: Step) -> Scope:
    return run.state.scopes[next(iter(step.open))]
