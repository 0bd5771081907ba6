"""PostgreSQL's JSON as a workflow's value and back, with nothing lost.

What a value cannot hold stands as `{"$json": text}`: a number with too many digits, and a document that is
only `null`, which is not SQL's NULL. So does a map that would be taken for one of these.
"""

import json
from decimal import Decimal
from typing import Any

from workfile_celery.sdk import Numeral, as_json
from workfile_connectors.sql.values import MOST_DIGITS

_KEY = "$json"
NULL = {_KEY: "null"}


def load(text: str | bytes) -> Any:
    value = json.loads(text, parse_float=_fraction, parse_int=_integer, object_hook=_map)
    return NULL if value is None else value


def dump(value: Any) -> str:
    if _is_stand_in(value):
        return str(value[_KEY])
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dump(key)}: {dump(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dump, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=as_json)


def _fraction(text: str) -> Any:
    return Numeral(text) if Decimal(repr(float(text))) == Decimal(text) else {_KEY: text}


def _integer(text: str) -> Any:
    return int(text) if len(text) < MOST_DIGITS else {_KEY: text}


def _map(members: dict[str, Any]) -> Any:
    return {_KEY: json.dumps(members)} if _is_stand_in(members) else members


def _is_stand_in(value: Any) -> bool:
    """Only what `load` itself would give counts, so data cannot put other text into a document."""
    if not (isinstance(value, dict) and value.keys() == {_KEY} and isinstance(value[_KEY], str)):
        return False
    try:
        return bool(load(value[_KEY]) == value)
    except (ValueError, ArithmeticError, RecursionError):
        return False
