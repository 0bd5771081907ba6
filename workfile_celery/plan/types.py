"""The type language.

A *declared* type may hold `Refined` and `Region` nodes and field defaults; `conform` enforces it at
run time. A *static* type, which `erase` derives from it, is what the checker reasons about.
"""

from collections.abc import Iterable
from typing import Final, TypeAlias

from msgspec import UNSET

from workfile_celery.plan import files
from workfile_celery.plan.record import Record
from workfile_celery.plan.typed import DateText, DecimalText, FileText, UuidText
from workfile_celery.plan.values import Value


class _Type(Record, frozen=True, tag_field="type"):
    pass


class Never(_Type, frozen=True, tag="never"):
    """The type of no value, such as the items of `[]`. It is assignable to, and joins with, anything."""


class Null(_Type, frozen=True, tag="null"):
    pass


class Bool(_Type, frozen=True, tag="bool"):
    pass


class Int(_Type, frozen=True, tag="int"):
    pass


class Number(_Type, frozen=True, tag="number"):
    pass


class String(_Type, frozen=True, tag="string"):
    pass


class Timestamp(_Type, frozen=True, tag="timestamp"):
    pass


class Duration(_Type, frozen=True, tag="duration"):
    pass


class Decimal(_Type, frozen=True, tag="decimal"):
    pass


class Uuid(_Type, frozen=True, tag="uuid"):
    pass


class Date(_Type, frozen=True, tag="date"):
    pass


class File(_Type, frozen=True, tag="file"):
    pass


class Json(_Type, frozen=True, tag="json"):
    pass


class Anything(_Type, frozen=True, tag="anything"):
    """Any value but null, such as an undeclared member. Unlike `json`, it cannot be used as anything else."""


class Enum(_Type, frozen=True, tag="enum"):
    values: tuple[str, ...]


class ListOf(_Type, frozen=True, tag="list"):
    item: "Type"


class MapOf(_Type, frozen=True, tag="map"):
    value: "Type"


class Field(Record, frozen=True):
    """It is `unchecked` if an undeclared member, of any type, may stand in its place, as after a join."""

    type: "Type"
    required: bool = False
    default: Value = UNSET
    unchecked: bool = False


class Object(_Type, frozen=True, tag="object"):
    """Only `fields` can be read. Data may carry other members, of type `extra`, unless `closed`."""

    fields: dict[str, Field] = {}
    closed: bool = False
    extra: "Type | None" = None


class Nullable(_Type, frozen=True, tag="nullable"):
    """Build it with `nullable`, which keeps `T??`, `null?` and `json?` from arising."""

    inner: "Type"


class Either(_Type, frozen=True, tag="either"):
    """A value of one of several types. Build it with `either`, which keeps null and `json` out of them."""

    options: tuple["Type", ...]


class Refined(_Type, frozen=True, tag="refined"):
    """`inner`, with conditions that only a run can check. `rules` holds JSON Schema constraint keywords."""

    inner: "Type"
    rules: dict[str, Value] = {}
    any_of: tuple["Type", ...] = ()
    one_of: tuple["Type", ...] = ()
    sensitive: bool = False


class Region(_Type, frozen=True, tag="region"):
    """A manifest's `defined_by` region: `json`, until a connection's overlay says more.

    The region `SCHEMA_REGION` is defined by the `schema` argument of the step or trigger instead.
    """

    name: str


Type: TypeAlias = (
    Never
    | Null
    | Bool
    | Int
    | Number
    | String
    | Timestamp
    | Duration
    | Decimal
    | Uuid
    | Date
    | File
    | Json
    | Anything
    | Enum
    | ListOf
    | MapOf
    | Object
    | Nullable
    | Either
    | Refined
    | Region
)

NEVER: Final = Never()
NULL: Final = Null()
BOOL: Final = Bool()
INT: Final = Int()
NUMBER: Final = Number()
STRING: Final = String()
TIMESTAMP: Final = Timestamp()
DURATION: Final = Duration()
DECIMAL: Final = Decimal()
UUID: Final = Uuid()
DATE: Final = Date()
FILE: Final = File()
JSON: Final = Json()
ANYTHING: Final = Anything()
SCHEMA_REGION: Final = "schema"


def nullable(inner: Type) -> Type:
    if isinstance(inner, Never):
        return NULL
    return inner if admits_null(inner) else Nullable(inner)


def either(parts: Iterable[Type]) -> Type:
    """The type of a value that has one of these types. Numbers are joined, and so are strings and enums."""
    families: dict[object, list[Type]] = {}
    has_null = False
    for part in parts:
        has_null |= isinstance(part, Null | Nullable)
        present = part.inner if isinstance(part, Nullable) else part
        for option in present.options if isinstance(present, Either) else (present,):
            if not isinstance(option, Null | Never):
                families.setdefault(_FAMILIES.get(type(option), id(option)), []).append(option)
    if Json in families:
        return JSON
    kept = (ANYTHING,) if Anything in families else tuple(map(_widest, families.values())) or (NEVER,)
    united = Either(kept) if len(kept) > 1 else kept[0]
    return nullable(united) if has_null else united


_FAMILIES: Final[dict[type, object]] = {
    **{
        kind: kind
        for kind in (Bool, Number, String, Timestamp, Duration, Decimal, Uuid, Date, File, Json, Anything)
    },
    Int: Number,
    Enum: String,
}


def _widest(family: list[Type]) -> Type:
    enums = [member for member in family if isinstance(member, Enum)]
    if len(enums) == len(family):
        return Enum(tuple(dict.fromkeys(value for enum in enums for value in enum.values)))
    return next((member for member in family if not isinstance(member, Int | Enum)), family[0])


def admits_null(declared: Type) -> bool:
    if isinstance(declared, Refined):
        return admits_null(declared.inner)
    return isinstance(declared, Null | Nullable | Json | Region)


def union(options: Iterable[Type], *, exactly_one: bool = False) -> Refined:
    """The declared type of `anyOf`, or of `oneOf`."""
    listed = tuple(options)
    inner = either([erase(option) for option in listed])
    return Refined(inner, one_of=listed) if exactly_one else Refined(inner, any_of=listed)


def is_union(declared: Refined) -> bool:
    """Whether its options say all that its `inner` does, rather than adding conditions to that."""
    inner = declared.inner.inner if isinstance(declared.inner, Nullable) else declared.inner
    return bool(declared.any_of or declared.one_of) and isinstance(inner, Either | Json)


def object_of(members: dict[str, Type]) -> Object:
    return Object({name: Field(member, required=True) for name, member in members.items()})


FILE_MEMBERS: Final = object_of({"name": STRING, "size": INT, "type": STRING})
ERROR: Final = object_of({"step": STRING, "code": STRING, "message": STRING, "details": JSON})


def erase(declared: Type) -> Type:
    """The static type of a value that conforms to `declared`. A defaulted field is always there."""
    match declared:
        case Refined(inner=inner):
            return erase(inner)
        case Region():
            return JSON
        case Nullable(inner=inner):
            return nullable(erase(inner))
        case Either(options=options):
            return either([erase(option) for option in options])
        case ListOf(item=item):
            return ListOf(erase(item))
        case MapOf(value=value):
            return MapOf(erase(value))
        case Object(fields=fields, closed=closed):
            erased = {
                n: Field(erase(f.type), f.required or f.default is not UNSET) for n, f in fields.items()
            }
            return Object(erased, closed)
    return declared


def describe(described: Type, depth: int = 2) -> str:
    """The type as an author would write it, with deep objects abbreviated."""
    match described:
        case Refined(inner=inner):
            return describe(inner, depth)
        case Region():
            return "json"
        case Nullable(inner=inner):
            shown_inner = describe(inner, depth)
            return shown_inner + (" or null" if _is_either(inner) else "?")
        case Either(options=options):
            return " or ".join(dict.fromkeys(describe(option, depth) for option in options[:8]))
        case Enum(values=values):
            return f"enum[{', '.join(values)}]"
        case ListOf(item=item):
            return f"list[{describe(item, depth)}]"
        case MapOf(value=value):
            return f"map[{describe(value, depth)}]"
        case Object(fields=fields):
            if depth == 0 and fields:
                return "{...}"
            shown = [f"{name}: {describe(field.type, depth - 1)}" for name, field in list(fields.items())[:8]]
            return "{" + ", ".join(shown + ["..."] * (len(fields) > 8)) + "}"
    return str(described.__struct_config__.tag)


def _is_either(declared: Type) -> bool:
    return _is_either(declared.inner) if isinstance(declared, Refined) else isinstance(declared, Either)


def placeholder(declared: Type) -> Value:
    """The value that a write binds in a dry run."""
    match declared:
        case Refined(inner=inner):
            return placeholder(inner)
        case Either(options=options):
            return placeholder(options[0])
        case Enum(values=values):
            return values[0]
        case ListOf():
            return []
        case MapOf():
            return {}
        case Object(fields=fields):
            return {
                name: placeholder(field.type) if field.required else field.default
                for name, field in fields.items()
                if field.required or field.default is not UNSET
            }
    return _SCALAR_PLACEHOLDERS.get(type(declared))


_SCALAR_PLACEHOLDERS: Final[dict[type, Value]] = {
    Bool: False,
    Int: 0,
    Number: 0,
    String: "",
    Anything: "",
    Timestamp: "1970-01-01T00:00:00Z",
    Duration: "PT0S",
    Decimal: DecimalText("0"),
    Uuid: UuidText("00000000-0000-0000-0000-000000000000"),
    Date: DateText("1970-01-01"),
    File: FileText.of(files.File(_key="", name="empty", size=0, type=files.OCTETS)),
}
