"""Text."""

import base64
import hashlib
import html
from collections.abc import Callable
from datetime import UTC, datetime, time
from typing import Final
from urllib.parse import quote

from workfile_celery.expressions.cost import CONVERSION, ITEM, Meter
from workfile_celery.expressions.operations.calendar import is_date
from workfile_celery.expressions.operations.operands import as_date, as_list, as_string, as_time
from workfile_celery.expressions.strftime import find_zone, write_time
from workfile_celery.plan.patterns import compile_pattern
from workfile_celery.plan.values import Fault, Value


def _mapping(user: str, change: Callable[[str], str]) -> Callable[[Meter, Value], str]:
    def run(meter: Meter, value: Value) -> str:
        meter.charge(len(as_string(user, value)))
        return change(str(value))

    return run


def _encoding(user: str, encode: Callable[[bytes], str], growth: float) -> Callable[[Meter, Value], str]:
    def run(meter: Meter, value: Value) -> str:
        data = as_string(user, value).encode()
        meter.charge(CONVERSION + int(growth * len(data)))
        return encode(data)

    return run


def _test(user: str, holds: Callable[[str, str], bool]) -> Callable[[Meter, Value, Value], bool]:
    def run(meter: Meter, text: Value, part: Value) -> bool:
        as_string(user, text)
        as_string(user, part)
        meter.scan(text if user == "contains" else part)
        return holds(text, part)

    return run


def _escape_html(meter: Meter, value: Value) -> str:
    text = as_string("escape", value)
    meter.charge(len(text) + 5 * sum(map(text.count, "&<>\"'")))
    return html.escape(text)


def _split(meter: Meter, text: Value, separator: Value) -> list[str]:
    pieces = 1 + as_string("split", text).count(as_string("split", separator))
    meter.charge(len(text) + ITEM * pieces)
    return list(str(text).split(separator) if separator else text)


def _join(meter: Meter, items: Value, separator: Value) -> str:
    meter.charge(len(as_list("join", items)) * (1 + len(as_string("join", separator))))
    meter.charge(sum(len(as_string("join", item)) for item in items))
    return str(separator.join(items))


def _replace(meter: Meter, text: Value, old: Value, new: Value) -> str:
    found = as_string("replace", text).count(as_string("replace", old))
    meter.charge(len(text) + found * len(as_string("replace", new)))
    return str(text.replace(old, new))


def _matches(meter: Meter, text: Value, pattern: Value) -> bool:
    meter.charge(CONVERSION + len(as_string("matches", pattern)))
    try:
        compiled = compile_pattern(pattern)
    except ValueError:
        # RE2's reason quotes the pattern.
        raise Fault("The pattern given to `matches` is not valid RE2.") from None
    # At worst RE2 takes a step for each instruction at each character.
    size = compiled.programsize
    meter.charge(size + len(as_string("matches", text)) * (8 + size) // 32)
    return compiled.search(text) is not None


def _format_time(meter: Meter, value: Value, pattern: Value, *zone: Value) -> str:
    moment = (
        datetime.combine(as_date(meter, "format_time", value), time(), UTC)
        if is_date(value) and not zone
        else as_time(meter, "format_time", value)
    )
    if not isinstance(moment, datetime):
        raise Fault("`format_time` needs a timestamp, not a duration.")
    meter.charge(len(as_string("format_time", pattern)) + CONVERSION * pattern.count("%"))
    try:
        if zone:
            moment = moment.astimezone(find_zone(as_string("format_time", zone[0])))
        return write_time(moment, pattern)
    except ValueError as error:
        raise Fault(f"`format_time` failed: {error}.") from None
    except OverflowError:
        raise Fault("The time is out of range.") from None


OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    "lower": _mapping("lower", str.lower),
    "upper": _mapping("upper", str.upper),
    "trim": _mapping("trim", str.strip),
    "url_encode": _encoding("url_encode", lambda data: quote(data, safe=""), 3),
    "base64": _encoding("base64", lambda data: base64.b64encode(data).decode(), 4 / 3),
    "sha256": _encoding("sha256", lambda data: hashlib.sha256(data).hexdigest(), 1 / 4),
    "contains": _test("contains", str.__contains__),
    "starts_with": _test("starts_with", str.startswith),
    "ends_with": _test("ends_with", str.endswith),
    "escape_html": _escape_html,
    "split": _split,
    "join": _join,
    "replace": _replace,
    "matches": _matches,
    "format_time": _format_time,
}
