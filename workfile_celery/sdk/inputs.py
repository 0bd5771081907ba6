"""The arguments of an action, or the configuration of a trigger."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias

from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.types import JSON, Object, Type
from workfile_celery.plan.values import Value
from workfile_celery.sdk.errors import ActionError
from workfile_celery.sdk.markers import LITERAL
from workfile_celery.sdk.members import Member
from workfile_celery.sdk.shapes import ObjectShape, object_shape, uses_schema

# Given the arguments that a workflow wrote as literals, it yields (argument, objection).
Check: TypeAlias = Callable[[Mapping[str, Any]], Iterable[tuple[str, str]]]

_SCHEMA = Member("schema", "schema", Annotated[str | None, LITERAL], required=False, default=None)


@dataclass(frozen=True)
class Inputs:
    """`added` names the members that the SDK added, which the function does not take."""

    shape: ObjectShape
    added: frozenset[str]
    check: Check | None

    def keywords(self, given: Mapping[str, Value]) -> dict[str, Any]:
        try:
            loaded: dict[str, Any] = self.shape.load(given)
        except Exception as error:
            raise ActionError("action.input", f"An argument was refused: {describe_refusal(error)}") from None
        for name in self.added:
            loaded.pop(name, None)
        return loaded

    def objections(self, literals: Mapping[str, Value]) -> Iterator[tuple[str, str]]:
        """The check sees Python values, and none of the wrong type: the compiler reports those."""
        if self.check is None:
            return
        loaded = {}
        for name in filter(self.shape.members.__contains__, literals):
            shape = self.shape.members[name]
            try:
                conformer(shape.type)(literals[name])
                loaded[name] = shape.load(literals[name])
            except Mismatch:
                continue
            except Exception as error:
                yield name, describe_refusal(error)
        yield from self.check(loaded) or ()


def inputs_of(
    own: Sequence[Member],
    result: Type,
    check: Check | None,
    standard: Sequence[Member] = (),
    *,
    takes_any: bool = False,
) -> Inputs:
    """The `own` members, and those of `standard` and `schema` that are not among them."""
    names = {member.name for member in own}
    shape = object_shape(own, "input", allow_extra=takes_any)
    with_schema = uses_schema(result) or uses_schema(shape.type)
    extra = [member for member in (*standard, *[_SCHEMA] * with_schema) if member.name not in names]
    if extra:
        shape = object_shape([*own, *extra], "input", allow_extra=takes_any)
    if takes_any:
        shape = replace(shape, type=Object(shape.type.fields, extra=JSON))
    if with_schema and "schema" not in shape.literal_members:
        shape = replace(shape, literal_members=(*shape.literal_members, "schema"))
    return Inputs(shape, frozenset(member.name for member in extra), check)


def describe_refusal(error: Exception) -> str:
    """Why a constructor refused its values. Pydantic's own message would quote them."""
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        faults = error.errors(include_input=False)
        return "; ".join(": ".join(filter(None, [".".join(map(str, f["loc"])), f["msg"]])) for f in faults)
    return str(error) or type(error).__name__
