"""Explicit conversions, and how a value is written as text."""

import json
import re
from collections.abc import Callable
from typing import Final

from workfile_celery.expressions.cost import CONVERSION, Meter
from workfile_celery.expressions.operations.exact import as_decimal, decimal_text
from workfile_celery.expressions.operations.operands import as_string, in_range, time_text, wrong_kind
from workfile_celery.plan import times, types
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.typed import STRINGS, TYPED, DateText, DecimalText, TimestampText, UuidText
from workfile_celery.plan.values import Fault, Value

_INT: Final = re.compile(r"[+-]?[0-9]{1,4000}")
_NUMBER: Final = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_check_json: Final = conformer(types.JSON)
_encode: Final = json.JSONEncoder(
    ensure_ascii=False, sort_keys=True, separators=(",", ":"), allow_nan=False
).encode


def _with_whole_numbers(value: Value) -> Value:
    """`2.0` equals `2`, so both are written alike. From 1e16 a float is written with an exponent."""
    kind = type(value)
    if kind is dict:
        return {key: _with_whole_numbers(member) for key, member in value.items()}
    if kind is list:
        return list(map(_with_whole_numbers, value))
    return int(value) if kind is float and value.is_integer() and abs(value) < 1e16 else value


def _to_json(meter: Meter, value: Value) -> str:
    before = meter.spent
    meter.walk(value)
    text = _encode(_with_whole_numbers(value))
    # Escapes and long numbers come on top of what the walk could foresee.
    meter.charge(CONVERSION + max(0, len(text) - (meter.spent - before)))
    return text


def _from_json(meter: Meter, value: Value) -> Value:
    text = as_string("from_json", value)
    meter.charge(CONVERSION + 2 * len(text))
    try:
        return _check_json(json.loads(text))
    except Mismatch as mismatch:
        raise Fault(f"The text given to `from_json` {mismatch.problem}.") from None
    except (ValueError, RecursionError):
        raise Fault("The text given to `from_json` is not JSON, or is nested too deeply.") from None


def as_text(meter: Meter, value: Value) -> str:
    if type(value) is str:
        return value
    if type(value) in TYPED:
        return str(value)
    if type(value) is int:
        meter.charge(value.bit_length() // 4)
        return str(value)
    if value is None:
        raise Fault("Null cannot be written as text. Give a default with `??`.")
    return _to_json(meter, value)


def _text(meter: Meter, *parts: Value) -> str:
    texts = [as_text(meter, part) for part in parts]
    if len(texts) > 1:
        meter.charge(sum(map(len, texts)))
    return "".join(texts)


def _int(meter: Meter, value: Value) -> Value:
    if type(value) in STRINGS:
        if not _INT.fullmatch(value):
            raise Fault("The string given to `int` is not a whole number.")
        meter.charge(len(value))
        return int(value)
    if type(value) is DecimalText:
        return in_range(int(as_decimal(meter, "int", value)))
    if type(value) not in (int, float):
        raise wrong_kind("int", "a number or a string", value)
    return value if type(value) is int else in_range(int(value))


def _number(meter: Meter, value: Value) -> Value:
    if isinstance(value, str):
        meter.charge(len(value))
        if not _NUMBER.fullmatch(value):
            raise Fault("The string given to `number` is not a number.")
        return int(value) if _INT.fullmatch(value) else in_range(float(value))
    if type(value) not in (int, float):
        raise wrong_kind("number", "a number or a string", value)
    return value


def _decimal(meter: Meter, value: Value) -> Value:
    """A float gives the fewest digits that stand for it, so `19.99` gives 19.99."""
    if type(value) is int:
        return decimal_text(as_decimal(meter, "decimal", value))
    return _typed(meter, DecimalText, repr(value).removesuffix(".0") if type(value) is float else value)


def _date(meter: Meter, value: Value) -> Value:
    if type(value) is TimestampText:
        raise Fault("The date of a timestamp depends on the zone: write `date(timestamp, zone)`.")
    return _typed(meter, DateText, value)


def _typed(meter: Meter, kind: type[DecimalText | UuidText | DateText], value: Value) -> Value:
    if type(value) is kind:
        return value
    if type(value) not in STRINGS:
        raise wrong_kind(kind.tag, "a number or a string" if kind is DecimalText else "a string", value)
    meter.charge(CONVERSION + len(value))
    try:
        return kind.parse(value)
    except ValueError as error:
        raise Fault(f"The string is not {kind.noun}: {error}.") from None


def _time(user: str, parse: Callable[[str], Value]) -> Callable[[Meter, Value], str]:
    def run(meter: Meter, value: Value) -> str:
        meter.charge(CONVERSION + len(as_string(user, value)))
        try:
            return time_text(parse(value), value)
        except ValueError as error:
            raise Fault(f"The string is not a {user}: {error}.") from None

    return run


OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    "text": _text,
    "int": _int,
    "number": _number,
    "decimal": _decimal,
    "uuid": lambda meter, value: _typed(meter, UuidText, value),
    "date": _date,
    "timestamp": _time("timestamp", times.read_written_time),
    "duration": _time("duration", times.parse_duration),
    "to_json": _to_json,
    "from_json": _from_json,
}
