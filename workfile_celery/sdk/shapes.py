"""Annotations as manifest types, each with the function that turns conformed JSON into its Python value."""

import collections.abc
import enum
import functools
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Final, Literal, TypeAlias
from uuid import UUID

from msgspec import UNSET

from workfile_celery.plan import times, types
from workfile_celery.plan.conform import Mismatch, conformer, retyped
from workfile_celery.plan.files import File
from workfile_celery.plan.typed import TIMES, BytesText, to_python, untyped
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value, reveal
from workfile_celery.sdk.errors import DeclarationError
from workfile_celery.sdk.markers import AS_JSON, LITERAL, SENSITIVE, Region
from workfile_celery.sdk.members import Member, is_record, record_of, unwrap
from workfile_celery.sdk.plain import NotJson, to_plain

# An input is closed and has defaults. A payload comes from outside, so it is open and has defaults.
# An output is built by the connector, so every field of a dataclass or model is there.
Use: TypeAlias = Literal["input", "payload", "output"]


@dataclass(frozen=True)
class Shape:
    """`load` returns a value that shares no list or map with the one that it is given."""

    type: Type
    load: Callable[[Value], Any]


@dataclass(frozen=True)
class ObjectShape(Shape):
    type: types.Object
    members: dict[str, Shape]
    literal_members: tuple[str, ...]


def _same(value: Value) -> Value:
    return value


def _as_bytes(value: Value) -> bytes:
    if type(value) is not BytesText:
        raise ValueError("it must be bytes that an action or a task returned")
    return value.python()


_as_decimal: Final = conformer(types.DECIMAL)
JSON_SHAPE: Final = Shape(types.JSON, to_python)
_SCALARS: Final[dict[object, Shape]] = {
    Any: JSON_SHAPE,
    None: Shape(types.NULL, _same),
    NoneType: Shape(types.NULL, _same),
    bool: Shape(types.BOOL, _same),
    int: Shape(types.INT, _same),
    float: Shape(types.NUMBER, float),
    str: Shape(types.STRING, _same),
    datetime: Shape(types.TIMESTAMP, times.parse_timestamp),
    timedelta: Shape(types.DURATION, times.parse_duration),
    Decimal: Shape(types.DECIMAL, lambda value: to_python(_as_decimal(value))),
    UUID: Shape(types.UUID, UUID),
    date: Shape(types.DATE, date.fromisoformat),
    File: Shape(types.FILE, to_python),
    time: Shape(types.JSON, time.fromisoformat),
    bytes: Shape(types.JSON, _as_bytes),
}
_SUPPORTED: Final = (
    "str, int, float, bool, None, Decimal, UUID, date, datetime, timedelta, File, Literal, an Enum, "
    "list[T], dict[str, T], a TypedDict, a dataclass, a pydantic model, a union of these, or Any"
)


def shape_of(annotation: object, use: Use, inside: tuple[object, ...] = ()) -> Shape:
    """`inside` holds the types being mapped around this one, to find those that refer to themselves."""
    bare, metadata = unwrap(annotation)
    if any(marker is LITERAL for marker in metadata):
        raise DeclarationError("LITERAL marks a whole parameter, as in Annotated[str | None, LITERAL]")
    if any(bare is outer for outer in inside):
        raise DeclarationError(f"{_name(bare)} refers to itself; use Any for the part that repeats")
    shape = _bare_shape(bare, use, (*inside, bare))
    for region in (marker for marker in metadata if isinstance(marker, Region)):
        if shape.type != types.JSON:
            raise DeclarationError(f"a Region marks Any, not {_name(bare)}")
        shape = Shape(types.Region(region.name), shape.load)
    if any(marker is AS_JSON for marker in metadata):
        load = shape.load
        shape = replace(shape, load=lambda value: load(untyped(value)))
    if any(marker is SENSITIVE for marker in metadata):
        shape = Shape(types.Refined(shape.type, sensitive=True), shape.load)
    return shape


def _bare_shape(annotation: Any, use: Use, inside: tuple[object, ...]) -> Shape:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if (annotation is None or isinstance(annotation, type)) and annotation in _SCALARS:
        return _SCALARS[annotation]
    if origin is Literal:
        return _choice(arguments)
    if origin is typing.Union or origin is UnionType:
        return _union([shape_of(option, use, inside) for option in arguments])
    if origin in (list, collections.abc.Sequence) or (origin is tuple and arguments[1:] == (...,)):
        item = shape_of(arguments[0] if arguments else Any, use, inside)
        collect = tuple if origin is tuple else list
        return Shape(types.ListOf(item.type), lambda items: collect(map(item.load, items)))
    if origin in (dict, collections.abc.Mapping):
        key, value = arguments if len(arguments) == 2 else (str, Any)
        if unwrap(key)[0] is not str:
            raise DeclarationError(f"the keys of a map are str, not {_name(key)}")
        member = shape_of(value, use, inside)
        return Shape(types.MapOf(member.type), lambda given: {k: member.load(v) for k, v in given.items()})
    if isinstance(annotation, enum.EnumType):
        return _choice(list(annotation))
    pydantic_types = sys.modules.get("pydantic.types")
    if use == "input" and pydantic_types and annotation is pydantic_types.SecretStr:
        return Shape(types.Refined(types.STRING, sensitive=True), pydantic_types.SecretStr)
    if is_record(annotation):
        return _record(annotation, use, inside)
    raise DeclarationError(f"{_name(annotation)} cannot be mapped to a workflow type. Use {_SUPPORTED}")


def _name(annotation: object) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation).removeprefix("typing.")


def _choice(options: Sequence[object]) -> Shape:
    by_value = {option.value if isinstance(option, enum.Enum) else option: option for option in options}
    values: list[Any] = [value for value in by_value if value is not None]
    kinds = set(map(type, values))
    declared: Type
    if kinds == {str}:
        declared = types.Enum(tuple(values))
    elif kinds in ({int}, {bool}):
        declared = types.Refined(_SCALARS[kinds.pop()].type, rules={"enum": values})
    else:
        raise DeclarationError("the values of a Literal or an Enum must be all strings or all integers")
    return Shape(types.nullable(declared) if None in by_value else declared, by_value.__getitem__)


def _union(options: list[Shape]) -> Shape:
    present = [option for option in options if option.type != types.NULL]
    declared = [option.type for option in present]
    if len(present) == 1:
        joined = present[0]
    elif all(kind in (types.INT, types.NUMBER) for kind in declared):
        joined = Shape(types.NUMBER, _same)
    elif all(isinstance(kind, types.Enum) for kind in declared):
        values = [value for kind in declared if isinstance(kind, types.Enum) for value in kind.values]
        joined = Shape(types.Enum(tuple(dict.fromkeys(values))), _first_fitting(present))
    else:
        return Shape(types.union(option.type for option in options), _first_fitting(options))
    if len(present) == len(options):
        return joined
    return Shape(types.nullable(joined.type), lambda value: None if value is None else joined.load(value))


def _first_fitting(options: list[Shape]) -> Callable[[Value], Any]:
    checks = functools.cache(lambda: [conformer(option.type) for option in options])

    def load(value: Value) -> Any:
        fitting = []
        for option, check in zip(options, checks(), strict=True):
            try:
                fitting.append((option, check(value)))
            except Mismatch:
                continue
        if not fitting:
            raise ValueError("it fits none of the types of its union")
        option, conformed = min(fitting, key=lambda each: retyped(each[1], value))
        return option.load(reveal(conformed) if retyped(conformed, value) else value)

    return load


def _record(kind: type, use: Use, inside: tuple[object, ...]) -> Shape:
    record = record_of(kind, as_output=use == "output")
    try:
        if record.root is not None:
            root = shape_of(record.root, use, inside)
            return Shape(root.type, lambda value: record.build(root.load(value)))
        shape = object_shape(record.members, use, inside, allow_extra=record.allow_extra)
    except DeclarationError as error:
        raise DeclarationError(f"in {kind.__name__}, {error}") from None
    if shape.literal_members:
        raise DeclarationError(f"in {kind.__name__}, LITERAL marks a whole parameter, not a field inside one")
    return replace(shape, load=lambda given: record.build(shape.load(given)))


def object_shape(
    members: Iterable[Member], use: Use, inside: tuple[object, ...] = (), *, allow_extra: bool = False
) -> ObjectShape:
    """Its `load` gives a dict by the names that Python uses."""
    fields, shapes, python_names, literals = {}, {}, {}, []
    for member in members:
        bare, metadata = unwrap(member.annotation)
        others = [marker for marker in metadata if marker is not LITERAL]
        annotation = member.annotation
        if len(others) < len(metadata):
            literals.append(member.name)
            annotation = typing.Annotated[(bare, *others)] if others else bare
        try:
            shape = shape_of(annotation, use, inside)
            fields[member.name] = _field(member, shape.type)
        except DeclarationError as error:
            raise DeclarationError(f"{member.python_name}: {error}") from None
        shapes[member.name], python_names[member.name] = shape, member.python_name

    def load(given: Value) -> dict[str, Any]:
        return {
            python_names.get(name, name): shapes.get(name, JSON_SHAPE).load(value)
            for name, value in given.items()
            if allow_extra or name in shapes
        }

    declared = types.Object(fields, closed=use == "input" and not allow_extra)
    return ObjectShape(declared, load, shapes, tuple(literals))


def _field(member: Member, declared: Type) -> types.Field:
    if member.default is UNSET:
        return types.Field(declared, member.required)
    if member.default is None and not types.admits_null(declared):
        raise DeclarationError("its default is None, so its type needs `| None`")
    if member.default is None:
        return types.Field(declared)
    try:
        default = to_plain(member.default)
        check = conformer(declared)
        if retyped(check(untyped(default)), check(to_plain(to_python(default, TIMES)))):
            # A manifest is JSON, so the function applies a default whose type only Python knows.
            return types.Field(declared)
    except NotJson as problem:
        raise DeclarationError(f"its default {problem}") from None
    except Mismatch as mismatch:
        raise DeclarationError(mismatch.describe("its default")) from None
    return types.Field(declared, default=untyped(default))


def uses_schema(declared: Type) -> bool:
    """Whether a `schema` argument defines any part of the type."""
    match declared:
        case types.Region(name=name):
            return name == types.SCHEMA_REGION
        case types.Nullable(inner=part) | types.ListOf(item=part) | types.MapOf(value=part):
            return uses_schema(part)
        case types.Refined():
            return any(map(uses_schema, (declared.inner, *declared.any_of)))
        case types.Object(fields=fields):
            return any(uses_schema(field.type) for field in fields.values())
    return False
