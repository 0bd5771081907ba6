"""Keeping what is computed from a secret secret, and what needs a withheld value withheld."""

from typing import Final

from workfile_celery.expressions.cost import Meter
from workfile_celery.expressions.operations import Operation
from workfile_celery.plan.unloaded import loaded
from workfile_celery.plan.values import WITHHELD, Secret, Value, ValueWithheld, Withheld, reveal

# These move the parts of lists and maps about without looking at them, so secret parts stay in place.
_SHALLOW: Final = frozenset({"index", "len", "keys", "values", "merge", "add", "slice"})
# Even a bool that these give is the secret itself.
_PASSING: Final = frozenset({"index", "from_json", "min", "max", "order_time", "canonical_time"})
_SCALARS: Final = frozenset({str, int, float, bool, type(None)})


def secret_part(plain: Value) -> Value:
    """A part of a secret's value, as a secret. It is plain already, so it need not be copied."""
    if plain is None:
        return None
    secret = Secret(None)
    secret.value = plain
    return secret


def sealed(meter: Meter, value: Value) -> Value:
    """`value` as one secret, or withheld if a part of it is."""
    if type(value) is Secret:
        return value
    try:
        return secret_part(_exposed(meter, value))
    except ValueWithheld:
        return WITHHELD


def derived(meter: Meter, value: Value) -> Value:
    """What to give for a `value` that was computed from a secret: a secret, unless it is a bool."""
    return value if type(value) is bool else sealed(meter, value)


def hidden_kinds(meter: Meter, value: Value) -> set[type]:
    """Which of `Secret` and `Withheld` occur in `value`."""
    found = set()
    pending = [value]
    while pending:
        part = pending.pop()
        kind = type(part)
        if kind is list or kind is dict:
            meter.charge(len(part))
            pending += part if kind is list else part.values()
        elif kind is Secret or kind is Withheld:
            found.add(kind)
    return found


def _exposed(meter: Meter, value: Value) -> Value:
    """`value` itself if it is plain. Raises `ValueWithheld`."""
    if type(value) in _SCALARS:
        return value
    if type(value) is Secret:
        return value.value
    hidden = hidden_kinds(meter, value)
    if Withheld in hidden:
        raise ValueWithheld
    if hidden:
        meter.walk(value)
    return reveal(value) if hidden else value


def _unwrapped(meter: Meter, value: Value) -> Value:
    if value is WITHHELD:
        raise ValueWithheld
    return value.value if type(value) is Secret else value


def _is_shallow(name: str, operands: tuple[Value, ...]) -> bool:
    if name in ("equal", "not_equal"):
        return operands[0] is None or operands[1] is None
    return name in _SHALLOW or (name == "in" and type(operands[1]) is dict)


def guarded(name: str, operation: Operation) -> Operation:
    """`operation`, for operands of which any part may be secret or withheld."""
    protect = sealed if name in _PASSING else derived

    def run(meter: Meter, *operands: Value) -> Value:
        open_up = _unwrapped if _is_shallow(name, operands) else _exposed
        try:
            plain = [open_up(meter, operand) for operand in operands]
        except ValueWithheld:
            return WITHHELD
        result = operation(meter, *plain)
        if name == "len" or all(opened is operand for opened, operand in zip(plain, operands, strict=True)):
            return result
        if name == "index" and type(operands[0]) is Secret:
            return secret_part(result)
        # A key that is secret may have picked a member that is not loaded.
        return protect(meter, loaded(result))

    return run
