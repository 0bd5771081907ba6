"""A plan as bytes: canonical JSON, its digest, and the strict reader that fails closed."""

import functools
import hashlib
from collections.abc import Iterator

import msgspec

from workfile_celery.errors import WorkfileError
from workfile_celery.plan import expressions, nodes
from workfile_celery.plan.cookies import SET_COOKIE
from workfile_celery.plan.record import Record
from workfile_celery.plan.types import File, Refined
from workfile_celery.plan.values import Value
from workfile_celery.plan.workflow import PLAN_FORMAT, Plan, Workflow


def canonical_json(record: Record) -> bytes:
    """Sorted keys, no white space, no defaults."""
    return msgspec.json.encode(_plain(record), order="sorted")


def _plain(part: object) -> Value:
    # msgspec omits a default only if it is the very same object, which would make digests fickle.
    if isinstance(part, Record):
        config = part.__struct_config__
        plain = {config.tag_field: config.tag} if config.tag_field else {}
        for name, default in _defaults(type(part)):
            value = getattr(part, name)
            if type(value) is not type(default) or value != default:
                plain[name] = _plain(value)
        return plain
    if isinstance(part, dict):
        return {key: _plain(member) for key, member in part.items()}
    return [_plain(item) for item in part] if isinstance(part, tuple | list) else part


@functools.cache
def _defaults(kind: type[Record]) -> list[tuple[str, object]]:
    return [
        (field.name, field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory())
        for field in msgspec.structs.fields(kind)
    ]


def digest(record: Plan | Workflow) -> str:
    return "sha256:" + hashlib.sha256(canonical_json(record)).hexdigest()


def json_schema() -> dict[str, Value]:
    return msgspec.json.schema(Plan)


def read_plan(data: Value) -> Plan:
    """A plan from plain JSON data. Anything unknown, missing or dangling is refused."""
    version = data.get("plan_format") if isinstance(data, dict) else None
    if type(version) is int and version > PLAN_FORMAT:
        message = f"The plan has format {version}, and this release reads format {PLAN_FORMAT}."
        raise WorkfileError("unsupported.format", message)
    try:
        # Through canonical bytes, so that maps are in the same order wherever the plan came from.
        plan = msgspec.json.decode(msgspec.json.encode(data, order="sorted"), type=Plan)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise WorkfileError("document.structure", f"This is not a valid plan: {error}") from None
    for problem in _problems(plan):
        raise WorkfileError("document.structure", f"This is not a valid plan: {problem}")
    return plan


def workflows(plan: Plan) -> list[Workflow]:
    return [plan.workflow, *plan.callees.values()]


def parts(whole: object) -> Iterator[Record]:
    """Every record in a plan, or in any part of one."""
    pending = [whole]
    while pending:
        part = pending.pop()
        if isinstance(part, Record):
            yield part
            pending += msgspec.structs.astuple(part)
        elif isinstance(part, dict | tuple):
            pending += part.values() if isinstance(part, dict) else part


def declares_sensitive(whole: object) -> bool:
    """Whether a plan, or any part of one, declares a sensitive value."""
    return any(isinstance(part, Refined) and part.sensitive for part in parts(whole))


def needs_secret_key(plan: Plan) -> bool:
    return declares_sensitive(plan) or reads_cookies(plan) or has_links(plan)


def needs_blob_store(plan: Plan) -> bool:
    """Whether a file can enter a run: as an input, a payload or an action's result."""
    sources: list[object] = [action.output for action in plan.actions.values()]
    for workflow in workflows(plan):
        sources += [workflow.inputs, *(entry.payload for entry in workflow.triggers)]
    return any(isinstance(part, File) for part in parts(tuple(sources)))


def has_links(plan: Plan) -> bool:
    return any(isinstance(node, nodes.WaitFor) and node.links for node in all_nodes(plan))


def may_stop_on_success(plan: Plan) -> bool:
    """Whether one attempt's success can lead straight to stopping others, as in a race."""
    return any(
        isinstance(node, nodes.Stop | nodes.Fail)
        or (isinstance(node, nodes.Parallel) and node.mode == "race")
        for node in all_nodes(plan)
    )


def all_nodes(plan: Plan) -> Iterator[nodes.Node]:
    return (node for workflow in workflows(plan) for node in nodes.walk(workflow.body))


def reads_cookies(plan: Plan) -> bool:
    """Whether a workflow names `set-cookie`, or uses an action's `headers` other than by a literal name."""
    found = list(parts(tuple(workflows(plan))))
    steps = {part.id for part in found if isinstance(part, nodes.Action)}
    uses = picks = 0
    for part in found:
        match part:
            case expressions.Member(of=of) | expressions.Apply("index", (of, expressions.Const())):
                uses += _is_headers(part, steps)
                picks += _is_headers(of, steps)
    return uses > picks or mentions(plan, SET_COOKIE)


def _is_headers(part: object, steps: set[str]) -> bool:
    match part:
        case expressions.Member(
            of=expressions.Name(name=step) | expressions.Member(name=step), name="headers"
        ):
            return step in steps
    return False


def mentions(plan: Plan, name: str) -> bool:
    """Whether any expression could ask for a member of that name, which is given in lower case."""
    for part in parts(tuple(workflows(plan))):
        match part:
            case expressions.Member(name=text) | expressions.Const(value=str(text)) if text.lower() == name:
                return True
            case expressions.Foreign(source=source) if name in source.lower():
                return True
    return False


def _problems(plan: Plan) -> Iterator[str]:
    if plan.plan_format < 1:
        yield "plan_format must be positive"
    for key, callee in plan.callees.items():
        # This also rules out call cycles: no workflow can hold its own digest.
        if digest(callee) != key:
            yield f"the callee {callee.name} does not have the digest it is listed under"
    for workflow in workflows(plan):
        if workflow.body.id or not isinstance(workflow.body, nodes.Sequence | nodes.Machine):
            yield f"the body of {workflow.name} must be a sequence or a machine with an empty id"
        for node in nodes.walk(workflow.body):
            yield from _node_problems(plan, node)


def _node_problems(plan: Plan, node: nodes.Node) -> Iterator[str]:
    names = [[step.id for step in steps] for _, steps in nodes.blocks(node)]
    if isinstance(node, nodes.Parallel):
        names.append(list(node.branches))
    if isinstance(node, nodes.Action) and node.action not in plan.actions:
        yield f"step {node.id} uses the action {node.action}, whose manifest is not pinned"
    if isinstance(node, nodes.Call) and node.callee not in plan.callees:
        yield f"step {node.id} calls a workflow that is not pinned"
    if isinstance(node, nodes.Machine):
        names.append(list(node.states))
        targets = {node.initial}
        for state in node.states.values():
            exits = [*state.next, *(on.transition for on in state.on.values())]
            targets.update(way.goto for way in [*exits, *([state.after.transition] if state.after else [])])
        for missing in sorted(targets - node.states.keys()):
            yield f"there is no state {missing}"
    for siblings in names:
        # Step paths are built from these, and must be unambiguous.
        if len(set(siblings)) < len(siblings) or not all(n.isascii() and n.isidentifier() for n in siblings):
            yield f"the names inside {node.id or 'the body'} must be distinct identifiers"
