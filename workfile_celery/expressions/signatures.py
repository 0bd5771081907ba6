"""What each operator and function takes and gives, and which operation of the plan it becomes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from workfile_celery.expressions.operations.calendar import WEEKDAYS
from workfile_celery.expressions.relations import (
    extra_type,
    held_type,
    outline,
    value_type,
    widen,
    with_extra,
)
from workfile_celery.plan import types
from workfile_celery.plan.types import (
    BOOL,
    DATE,
    DECIMAL,
    DURATION,
    INT,
    JSON,
    NUMBER,
    STRING,
    TIMESTAMP,
    UUID,
    ListOf,
    Type,
)


@dataclass(frozen=True, slots=True)
class Signature:
    """`result` may be computed from the arguments' types. `operation` defaults to the function's name."""

    parameters: tuple[Type, ...]
    result: Type | Callable[[Sequence[Type]], Type]
    operation: str | None = None
    repeats_last: bool = False


LIST: Final = ListOf(JSON)
MAP: Final = types.MapOf(JSON)


def item_type(t: Type) -> Type:
    """Of a list, or one of several lists; or of `json`, `never` or `UNKNOWN`, which stand for one."""
    if isinstance(t, types.Either):
        return widen(map(item_type, t.options))
    return t.item if isinstance(t, ListOf) else t


def _same_list(arguments: Sequence[Type]) -> Type:
    return ListOf(item_type(arguments[0]))


def _concatenated(arguments: Sequence[Type]) -> Type:
    return ListOf(widen(map(item_type, arguments)))


def _flattened(arguments: Sequence[Type]) -> Type:
    return ListOf(item_type(item_type(arguments[0])))


def _member_type(t: Type) -> Type:
    if isinstance(t, types.Either):
        return widen(map(_member_type, t.options))
    return value_type(t) if isinstance(t, types.Object | types.MapOf) else t


def _values(arguments: Sequence[Type]) -> Type:
    return ListOf(_member_type(arguments[0]))


def _merged(arguments: Sequence[Type]) -> Type:
    shapes = [outline(argument) for argument in arguments]
    objects = [shape for shape in shapes if isinstance(shape, types.Object)]
    if len(objects) == len(shapes):
        return functools.reduce(_overlaid, objects)
    if any(isinstance(shape, types.Json) for shape in shapes):
        return JSON
    return types.MapOf(widen(map(_member_type, arguments)))


def _overlaid(earlier: types.Object, later: types.Object) -> types.Object:
    fields = dict(earlier.fields)
    if not later.closed:
        # Its data may hold undeclared members, and they win too.
        for name in fields.keys() - later.fields.keys():
            fields[name] = types.Field(
                widen([held_type(fields[name]), extra_type(later)]), fields[name].required
            )
    for name, field in later.fields.items():
        below = earlier.fields.get(name)
        if field.required:
            fields[name] = field
        elif below is None:
            fields[name] = types.Field(field.type, unchecked=field.unchecked or not earlier.closed)
        elif field.unchecked and below.required:
            fields[name] = types.Field(widen([below.type, held_type(field)]), required=True)
        else:
            unchecked = below.unchecked or field.unchecked
            fields[name] = types.Field(widen([below.type, field.type]), below.required, unchecked=unchecked)
    return with_extra(fields, widen([extra_type(earlier), extra_type(later)]))


def _arithmetic(operation: str) -> list[Signature]:
    return [Signature((t, t), t, operation) for t in (INT, NUMBER, DECIMAL)]


def _by_order(operation: str) -> list[tuple[Type, str]]:
    """Each ordered type, and the form of `operation` that knows its order."""
    return [(t, operation) for t in (INT, NUMBER, DECIMAL, DATE, STRING)] + [
        (t, f"{operation}_time") for t in (TIMESTAMP, DURATION)
    ]


def _comparison(operation: str) -> list[Signature]:
    return [Signature((t, t), BOOL, form) for t, form in _by_order(operation) if t is not INT]


def _extreme(operation: str) -> list[Signature]:
    forms = _by_order(operation)
    of_list = [Signature((ListOf(t),), t, form) for t, form in forms]
    return of_list + [Signature((t, t), t, form, repeats_last=True) for t, form in forms]


# Where `json` arguments fit several signatures the first one's operation runs, so it must serve them all.
OPERATORS: Final[dict[str, list[Signature]]] = {
    "!": [Signature((BOOL,), BOOL, "not")],
    "+": [
        *_arithmetic("add"),
        Signature((STRING, STRING), STRING, "add"),
        Signature((LIST, LIST), _concatenated, "add"),
        Signature((TIMESTAMP, DURATION), TIMESTAMP, "add_time"),
        Signature((DURATION, TIMESTAMP), TIMESTAMP, "add_time"),
        Signature((DURATION, DURATION), DURATION, "add_time"),
    ],
    "-": [
        *(Signature((t,), t, "negate") for t in (INT, NUMBER, DECIMAL, DURATION)),
        *_arithmetic("subtract"),
        Signature((TIMESTAMP, TIMESTAMP), DURATION, "subtract"),
        Signature((TIMESTAMP, DURATION), TIMESTAMP, "subtract"),
        Signature((DURATION, DURATION), DURATION, "subtract"),
    ],
    "*": _arithmetic("multiply"),
    "/": [Signature((t, t), t, "divide") for t in (NUMBER, DECIMAL)],
    "%": _arithmetic("remainder"),
    "<": _comparison("less"),
    "<=": _comparison("less_or_equal"),
    ">": _comparison("greater"),
    ">=": _comparison("greater_or_equal"),
}

FUNCTIONS: Final[dict[str, list[Signature]]] = {
    "string": [Signature((t,), STRING, "text") for t in (STRING, NUMBER, DECIMAL, BOOL, TIMESTAMP, DURATION)],
    "int": [Signature((t,), INT) for t in (NUMBER, DECIMAL, STRING)],
    "number": [Signature((t,), NUMBER) for t in (NUMBER, DECIMAL, STRING)],
    "decimal": [Signature((t,), DECIMAL) for t in (NUMBER, DECIMAL, STRING)],
    "uuid": [Signature((STRING,), UUID)],
    "date": [Signature((STRING,), DATE), Signature((TIMESTAMP, STRING), DATE, "date_in_zone")],
    "timestamp": [Signature((t,), TIMESTAMP) for t in (STRING, TIMESTAMP)],
    "duration": [Signature((t,), DURATION) for t in (STRING, DURATION)],
    "to_json": [Signature((JSON,), STRING)],
    "json": [Signature((JSON,), JSON)],
    "from_json": [Signature((STRING,), JSON)],
    **{name: [Signature((STRING,), STRING)] for name in ("lower", "upper", "trim")},
    **{name: [Signature((STRING,), STRING)] for name in ("url_encode", "base64", "sha256")},
    **{name: [Signature((STRING, STRING), BOOL)] for name in ("contains", "starts_with", "ends_with")},
    "matches": [Signature((STRING, STRING), BOOL)],
    "split": [Signature((STRING, STRING), ListOf(STRING))],
    "join": [Signature((ListOf(STRING), STRING), STRING)],
    "replace": [Signature((STRING, STRING, STRING), STRING)],
    "format_time": [
        *(Signature((t, STRING), STRING) for t in (TIMESTAMP, DATE)),
        Signature((TIMESTAMP, STRING, STRING), STRING),
    ],
    **{
        name: [Signature((DATE, INT), DATE), Signature((TIMESTAMP, INT, STRING), TIMESTAMP)]
        for name in ("add_days", "add_months")
    },
    "days_between": [Signature((DATE, DATE), INT)],
    "start_of_day": [Signature((t, STRING), TIMESTAMP) for t in (TIMESTAMP, DATE)],
    "local_time": [Signature((DATE, STRING, STRING), TIMESTAMP)],
    "next_business_day": [
        Signature((DATE, ListOf(DATE)), DATE),
        Signature((DATE, ListOf(DATE), ListOf(types.Enum(WEEKDAYS))), DATE),
    ],
    "len": [Signature((t,), INT) for t in (STRING, LIST, MAP)],
    "abs": [Signature((t,), t) for t in (INT, NUMBER, DECIMAL, DURATION)],
    "round": [
        *(Signature((t,), INT) for t in (NUMBER, DECIMAL)),
        *(Signature((t, *how), t) for how in ((INT,), (INT, STRING)) for t in (NUMBER, DECIMAL)),
    ],
    **{name: [Signature((t,), INT) for t in (NUMBER, DECIMAL)] for name in ("floor", "ceil")},
    "min": _extreme("min"),
    "max": _extreme("max"),
    "sum": [
        Signature((ListOf(INT),), INT),
        Signature((ListOf(NUMBER),), NUMBER),
        Signature((ListOf(DECIMAL),), DECIMAL),
        Signature((ListOf(DURATION),), DURATION, "sum_time"),
    ],
    "sort": [
        Signature((ListOf(t),), _same_list if form == "sort" else ListOf(t), form)
        for t, form in _by_order("sort")
    ],
    "unique": [Signature((LIST,), _same_list)],
    "flatten": [Signature((ListOf(LIST),), _flattened)],
    "range": [Signature((INT,), ListOf(INT)), Signature((INT, INT), ListOf(INT))],
    "slice": [
        *(Signature((LIST, *bounds), _same_list) for bounds in ((INT,), (INT, INT))),
        *(Signature((STRING, *bounds), STRING) for bounds in ((INT,), (INT, INT))),
    ],
    "keys": [Signature((MAP,), ListOf(STRING))],
    "values": [Signature((MAP,), _values)],
    "merge": [Signature((MAP, MAP), _merged, repeats_last=True)],
}
