"""The kinds of step. Every `Expr` already yields the type that its place needs, or faults."""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.manifest import Positive, RetryPolicy
from workfile_celery.plan.record import Record
from workfile_celery.plan.types import Object, Type

Recovery: TypeAlias = Literal["compensate", "hold", "none"]
Retain: TypeAlias = Literal["all", "failed", "none"]
OnChildFail: TypeAlias = Literal["fail", "continue"]

# The label of an agent's actions, which run in the order that its model asks for.
CONVERSATION: Final = "(conversation)"


class Catch(Record, frozen=True):
    """`codes` are globs. `when` sees `error`; `value` sees it and the bindings of `steps`.

    One that `repeats` the step does not take a deadline that a write outlasted and then proved to be done.
    """

    codes: tuple[str, ...] = ("*",)
    steps: "Steps" = ()
    value: Expr | None = None
    when: Expr | None = None
    repeats: bool = False


class OnFail(Record, frozen=True):
    steps: "Steps" = ()
    then: OnChildFail = "fail"


class _Node(Record, frozen=True, kw_only=True, tag_field="node"):
    """The policies that any node can carry. Each source format decides which it offers where."""

    id: str
    when: Expr | None = None
    # A duration. It bounds each attempt of an action, and the whole of any other node.
    timeout: Expr | None = None
    catch: tuple[Catch, ...] = ()
    recovery: Recovery | None = None
    on_fail: OnFail | None = None
    # Sees `error`, and gives the details with which a failure leaves the step.
    restate: Expr | None = None
    # The events, each a `name` and a `payload`, to publish as the step starts, goes round again or ends.
    # They are published only if the workflow's body has this too.
    announce: Expr | None = None
    # What a graph says of the step and of its `when`, where its expressions are not as its author wrote them.
    caption: str | None = None
    when_caption: str | None = None


class Reconcile(Record, frozen=True):
    steps: "Steps"
    done: Expr
    value: Expr | None = None


class Action(_Node, frozen=True, kw_only=True, tag="action"):
    """`arguments` is a map that includes the idempotency key. The engine checks it against the input type."""

    action: str
    arguments: Expr
    connection: str | None = None
    retry: RetryPolicy = RetryPolicy()
    on_unknown: Literal["hold", "fail", "retry"] = "hold"
    reconcile: Reconcile | None = None
    undo: "Steps" = ()
    # Set where an overlay or a `schema` argument makes them differ from the manifest's.
    input: Object | None = None
    output: Type | None = None


class Compute(_Node, frozen=True, kw_only=True, tag="compute"):
    """One that `chooses` binds the way that the flow is to take."""

    value: Expr
    chooses: bool = False


class Assign(_Node, frozen=True, kw_only=True, tag="assign"):
    """Sets a variable of the whole run, which every later expression can read, in whatever scope.

    One that `appends` adds its value to the list that the variable holds.
    """

    name: str
    value: Expr
    appends: bool = False


class Sequence(_Node, frozen=True, kw_only=True, tag="sequence"):
    """Runs `steps` in a scope of their own and binds `result`, which is evaluated in that scope."""

    steps: "Steps"
    result: Expr


class Arm(Record, frozen=True):
    when: Expr
    steps: "Steps"


class Choose(_Node, frozen=True, kw_only=True, tag="choose"):
    arms: tuple[Arm, ...]
    otherwise: "Steps | None" = None


class Case(Record, frozen=True):
    value: str | int | bool
    steps: "Steps"


class Route(_Node, frozen=True, kw_only=True, tag="route"):
    subject: Expr
    cases: tuple[Case, ...]
    otherwise: "Steps | None" = None


class ForEach(_Node, frozen=True, kw_only=True, tag="for_each"):
    items: Expr
    item_name: str
    steps: "Steps"
    concurrency: Positive = 1
    on_iteration_fail: OnChildFail = "fail"
    retain: Retain = "all"


class Parallel(_Node, frozen=True, kw_only=True, tag="parallel"):
    """Branches start in the order of their names.

    `results` has an expression for the scope of each branch. With them the step binds their values as a
    list; or in a race the winner's alone, and then it fails if no branch wins.

    With `shares_events`, an event that one branch has taken can still be taken by each of the others.
    """

    branches: dict[str, "Steps"]
    mode: Literal["all", "race"] = "all"
    on_branch_fail: OnChildFail = "fail"
    results: tuple[tuple[str, Expr], ...] = ()
    shares_events: bool = False


class Repeat(_Node, frozen=True, kw_only=True, tag="repeat"):
    """`until` is evaluated in the scope of each pass; `every`, a duration, in the step's own scope.

    So is `proceed`, before each pass, with that pass's `current`.
    """

    steps: "Steps"
    max: Positive
    until: Expr | None = None
    every: Expr | None = None
    retain: Retain = "all"
    proceed: Expr | None = None


class Loop(_Node, frozen=True, kw_only=True, tag="loop"):
    """Passes in turn: one for each of `items`, or else without end, while `proceed` and up to `until`.

    A pass binds `name` to its `index`, its `item` and a `value`: at first `initial`, and then the `next` of
    the pass before. `proceed` sees that before a pass; `next` and `until` see the pass's scope after it.
    The step binds the last value.
    """

    name: str
    initial: Expr
    steps: "Steps"
    next: Expr
    items: Expr | None = None
    proceed: Expr | None = None
    until: Expr | None = None


class Wait(_Node, frozen=True, kw_only=True, tag="wait"):
    """`time` is a duration in the mode `for`, and a timestamp in the mode `until`."""

    mode: Literal["for", "until"]
    time: Expr


class Subscription(Record, frozen=True):
    """Which events a wait takes. Its expressions are evaluated before the steps that precede the wait."""

    event_name: Expr
    payload: Type
    # Dotted payload paths, and the values that they must equal.
    match: dict[str, Expr] = {}
    lookback: Expr | None = None
    # It takes only an event that comes while it listens, even among those addressed to its run.
    fresh: bool = False
    # It takes events of every name, and so has no `match`.
    any_name: bool = False
    # The number of an event. The wait looks only beyond it, so that what was declined is not met again.
    after: Expr | None = None
    connection: str | None = None


class Link(Record, frozen=True):
    """A URL that delivers `payload` to its wait. Its page shows `prompt` above a button with the `label`."""

    payload: Expr
    label: Expr | None = None
    prompt: Expr | None = None
    # A duration, which counts from the start of the wait's step.
    expires_after: Expr | None = None


class WaitFor(_Node, frozen=True, kw_only=True, tag="wait_for"):
    """`expires_after`, a duration, counts from the end of `steps`, and its passing is no failure.

    With `links`, its `steps` read their URLs as `ID.links`, and it binds the one that was followed as `link`.
    """

    subscription: Subscription
    steps: "Steps" = ()
    expires_after: Expr | None = None
    links: dict[str, Link] = {}


class Call(_Node, frozen=True, kw_only=True, tag="call"):
    """`callee` is a key of the plan's `callees`. A `detached` child goes its own way; the step binds null."""

    callee: str
    inputs: Expr
    detached: bool = False


class Agent(_Node, frozen=True, kw_only=True, tag="agent"):
    """The engine supplies the arguments of `turn` and `tools`. `descriptions` is keyed by action."""

    prompt: Expr
    output: Object
    max_turns: Positive
    turn: Action
    tools: tuple[Action, ...] = ()
    descriptions: dict[str, str] = {}


class Stop(_Node, frozen=True, kw_only=True, tag="stop"):
    result: Expr
    reason: Expr | None = None
    # The run ends as cancelled. As with any stop, nothing is undone.
    cancels: bool = False


class Fail(_Node, frozen=True, kw_only=True, tag="fail"):
    code: Expr
    message: Expr | None = None
    details: Expr | None = None


class Transition(Record, frozen=True):
    """`into` is a map, which the engine checks against the target's `accepts`.

    A graph shows its `caption` in the place of `when`.
    """

    goto: str
    when: Expr | None = None
    into: Expr | None = None
    caption: str | None = None


class OnEvent(Record, frozen=True):
    subscription: Subscription
    transition: Transition


class After(Record, frozen=True):
    duration: Expr
    transition: Transition


class State(Record, frozen=True):
    """Each key of `on` binds the payload for its transition.

    By its `role`, its author wrote it as a `state`; or as one `step`, whose work is the last of `steps`; or
    a front end `generated` it, around the step of the same name if it has one.
    """

    accepts: Object = Object(closed=True)
    steps: "Steps" = ()
    on: dict[str, OnEvent] = {}
    next: tuple[Transition, ...] = ()
    after: After | None = None
    final: bool = False
    role: Literal["state", "step", "generated"] = "state"


class Machine(_Node, frozen=True, kw_only=True, tag="machine"):
    """Binds `result`, evaluated in the final state's scope; `result_names` that it lacks are null there.

    `into` is what the initial state accepts. `bounds_jumps` holds the machine to `limits.jumps`.
    """

    initial: str
    states: dict[str, State]
    result: Expr
    result_names: tuple[str, ...] = ()
    into: Expr | None = None
    bounds_jumps: bool = False


Node: TypeAlias = (
    Action
    | Compute
    | Assign
    | Sequence
    | Choose
    | Route
    | ForEach
    | Parallel
    | Repeat
    | Loop
    | Wait
    | WaitFor
    | Call
    | Agent
    | Stop
    | Fail
    | Machine
)
Steps: TypeAlias = tuple[Node, ...]


def blocks(node: Node) -> Iterator[tuple[str, Steps]]:
    """Each step list directly inside a node, under the label that the journal knows it by."""
    match node:
        case Action():
            yield "(undo)", node.undo
            if node.reconcile:
                yield "(reconcile)", node.reconcile.steps
        case Sequence() | ForEach() | Repeat() | Loop() | WaitFor():
            yield "", node.steps
        case Choose():
            yield from ((str(index), arm.steps) for index, arm in enumerate(node.arms))
            yield "else", node.otherwise or ()
        case Route():
            yield from ((case_label(case), case.steps) for case in node.cases)
            yield "else", node.otherwise or ()
        case Parallel():
            yield from node.branches.items()
        case Agent():
            yield CONVERSATION, (node.turn, *node.tools)
        case Machine():
            yield from ((name, state.steps) for name, state in node.states.items())
    yield from ((f"(catch){index}", handler.steps) for index, handler in enumerate(node.catch))
    if node.on_fail:
        yield "(on_fail)", node.on_fail.steps


def case_label(case: Case) -> str:
    return f"={case.value!r}"


def walk(node: Node) -> Iterator[Node]:
    yield node
    for _, steps in blocks(node):
        for step in steps:
            yield from walk(step)


def subscriptions(node: Node) -> dict[str, Subscription]:
    """A node's own subscriptions, keyed `state.name` in a machine."""
    if isinstance(node, WaitFor):
        return {"event": node.subscription}
    if isinstance(node, Machine):
        states = node.states.items()
        return {f"{key}.{name}": on.subscription for key, state in states for name, on in state.on.items()}
    return {}
