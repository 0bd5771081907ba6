"""An entry's values as source text, for a Workfile or for Python."""

import datetime
import json
import math
import re
from decimal import Decimal
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo

from workfile_celery.authoring.beat_import.entries import CannotCarry

_WORD: Final = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z_][A-Za-z0-9_]*")
_FUNCTIONS: Final = {Decimal: "decimal", UUID: "uuid", datetime.date: "date"}


class NoSpelling(Exception):
    """A Workfile cannot hold the value."""


def quoted(text: str) -> str:
    """Return the text in double quotes and on one line, as both YAML and Python read it."""
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped)


def as_key(name: str) -> str:
    return name if _WORD.fullmatch(name) else quoted(name)


def as_yaml(value: Any) -> str:
    """Return the value in flow style. Text that looks like a template stays text."""
    kind = type(value)
    if kind is str:
        return quoted(value.replace("{{", "{{ '{{' }}"))
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return json.dumps(value)
    if kind is list:
        return f"[{', '.join(map(as_yaml, value))}]"
    if kind is dict and all(type(key) is str for key in value):
        return "{" + ", ".join(f"{as_key(key)}: {as_yaml(part)}" for key, part in value.items()) + "}"
    if kind in _FUNCTIONS:
        return quoted(f"{{{{ {_FUNCTIONS[kind]}('{value}') }}}}")
    if kind is datetime.datetime and value.tzinfo:
        return quoted(value.isoformat())
    raise NoSpelling


def as_python(value: Any, modules: set[str]) -> str:
    """Return an expression for the value, and add the modules that it needs to `modules`."""
    kind = type(value)
    if isinstance(value, dict):
        # A signature, as in `link`, is a dict, and Celery takes it as one.
        pairs = (f"{as_python(key, modules)}: {as_python(part, modules)}" for key, part in value.items())
        return "{" + ", ".join(pairs) + "}"
    if kind in (list, tuple, set, frozenset):
        items = ", ".join(as_python(item, modules) for item in value)
        if kind is tuple:
            return f"({items}{',' * (len(value) == 1)})"
        return f"[{items}]" if kind is list else f"{kind.__name__}([{items}])"
    if kind is str:
        return quoted(value)
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or kind in (bool, int, float, bytes):
        return repr(value)
    if kind in (Decimal, UUID):
        modules.add(kind.__module__)
        return f'{kind.__module__}.{kind.__name__}("{value}")'
    zone = getattr(value, "tzinfo", None)
    is_time = kind in (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
    if is_time and (zone is None or type(zone) in (datetime.timezone, ZoneInfo)):
        modules.update(["datetime", "zoneinfo"] if type(zone) is ZoneInfo else ["datetime"])
        return repr(value)
    raise CannotCarry(f"It holds a {kind.__module__}.{kind.__name__}, which cannot be written to a file.")
