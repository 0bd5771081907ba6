"""Which parts of which bindings a part of a plan can read."""

from collections.abc import Collection
from typing import Literal, TypeAlias, get_args

import msgspec

from workfile_celery.plan import expressions, nodes
from workfile_celery.plan.canonical import parts
from workfile_celery.plan.expressions import Apply, Const, Each, If, MakeList, MakeMap, Member, Name
from workfile_celery.plan.unloaded import loaded, opened
from workfile_celery.plan.values import Value

# The whole of a value, or some of its members. Of a list, it is what is read of each item.
Wanted: TypeAlias = "Literal[True] | Reads"
Reads: TypeAlias = dict[str, Wanted]

_NODES = get_args(nodes.Node)
_NULL = Const(None)


def union(one: Wanted, other: Wanted) -> Wanted:
    return True if one is True or other is True else merged(one, other)


def merged(one: Reads, other: Reads) -> Reads:
    both = dict(one)
    add(both, other)
    return both


def add(reads: Reads, more: Reads) -> None:
    for name, wanted in more.items():
        reads[name] = union(reads[name], wanted) if name in reads else wanted


def below(wanted: "Wanted | None", name: str) -> "Wanted | None":
    """Return what is wanted of a member, or None if nothing is."""
    return wanted if wanted is None or wanted is True else wanted.get(name)


def reads_of(part: object, wanted: Wanted = True) -> Reads:
    """Return what is read by an expression of whose value `wanted` is used, or by any part of a plan."""
    reads: Reads = {}
    _note(reads, part, wanted, with_steps=True)
    return reads


def own_reads(part: msgspec.Struct, without: Collection[str] = ()) -> Reads:
    """Return what a node or a state reads, apart from the steps inside it and the fields `without`."""
    reads: Reads = {}
    own = [getattr(part, name) for name in part.__struct_fields__ if name not in without]
    _note(reads, own, True, with_steps=False)
    return reads


def _note(reads: Reads, part: object, wanted: Wanted, *, with_steps: bool) -> None:
    def note(inner: object, used: Wanted = True) -> None:
        _note(reads, inner, used, with_steps=with_steps)

    match part:
        case Const():
            pass
        case Name(name=name):
            add(reads, {name: wanted})
        case Member(of=of, name=name) | Apply("index", (of, Const(str(name)))):
            note(of, {name: wanted})
        case Apply("index", (of, Const(int()))):
            note(of, wanted)
        case Apply("equal" | "not_equal", operands) if _NULL in operands:
            note(operands, {})
        case Apply("coalesce", operands) | MakeList(operands):
            note(operands, wanted)
        case If():
            note(part.test)
            note((part.then, part.otherwise), wanted)
        case MakeMap() if wanted is not True:
            for name, member in part.members.items():
                # Every member is evaluated, but only those that are wanted are looked into.
                note(member, wanted.get(name, {}))
        case Each():
            inside = reads_of(part.body)
            item = inside.pop(part.name, {})
            add(reads, inside)
            note(part.of, item if part.method in ("map", "exists", "all") else True)
        case tuple() | list():
            for inner in part:
                note(inner, wanted)
        case dict():
            note(list(part.values()))
        case msgspec.Struct() if with_steps or not isinstance(part, _NODES):
            note(msgspec.structs.astuple(part))


def is_opaque(part: object) -> bool:
    """Whether it may not give the same twice: it has another language, or reads the clock or a variable."""
    return any(
        isinstance(each, expressions.Foreign) or (isinstance(each, Name) and each.name.startswith("("))
        for each in parts(part)
    )


def pruned(value: Value, wanted: Wanted) -> Value:
    """Return the value without the members that nothing reads."""
    if wanted is True:
        return loaded(value)
    value = opened(value)
    if type(value) is list:
        return [pruned(item, wanted) for item in value]
    if type(value) is dict:
        return {name: pruned(member, wanted[name]) for name, member in value.items() if name in wanted}
    return value


def has_null(value: Value, wanted: Wanted) -> bool:
    """Whether the value, or a member on the way to what is wanted, is null."""
    value = opened(value)
    if value is None or wanted is True or type(value) is not dict:
        return value is None
    return any(has_null(value.get(name), inner) for name, inner in wanted.items())
