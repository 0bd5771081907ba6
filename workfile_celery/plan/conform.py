"""Checking values against declared types, at every edge where data enters a run.

A conformer returns the value in normal form: defaults filled in, times canonical, decimals, uuids and
dates typed, sensitive parts wrapped.
Its messages say where and what kind of value was found, and never quote one.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from msgspec import UNSET

from workfile_celery.plan import times, types
from workfile_celery.plan.spelling import nearest
from workfile_celery.plan.typed import (
    TYPED,
    BytesText,
    DateText,
    DecimalText,
    DurationText,
    FileText,
    Numeral,
    NumericText,
    TimestampText,
    UuidText,
)
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import MAX_DEPTH, WITHHELD, Secret, Value, is_sensitive, kind_of, reveal

Conformer: TypeAlias = Callable[[Value], Value]

# Python refuses to print an integer of more than 4,300 digits.
_MAX_INT_BITS = 14_000


class Mismatch(Exception):
    """A value does not satisfy its type. `path` leads from the whole value to the fault."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path

    def describe(self, subject: str) -> str:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return f"{subject}{where} {self.problem}"


def conformer(declared: Type, *, omit_nulls: bool = False) -> Conformer:
    """Compile a type once, to check many values.

    `omit_nulls` is for values that expressions built: there, a null in an optional member that has
    no default and admits no null means "leave it out".
    """
    check = _compile(declared, omit_nulls)

    def through_secrets(value: Value) -> Value:
        if type(value) is Secret:
            try:
                return Secret(check(value.value))
            except Mismatch:
                raise _sensitive_mismatch(declared) from None
        return value if value is WITHHELD else check(value)

    return through_secrets


def arguments_conformer(declared: types.Object) -> Conformer:
    """For a map of arguments, where the plan has already said which nulls to leave out."""
    return _object(declared, omit_nulls=False, omit_nulls_below=True)


def with_absent_as_null(declared: types.Object, members: dict[str, Value]) -> dict[str, Value]:
    """Workflow inputs and state `accepts` bind null for what is absent."""
    return dict.fromkeys(declared.fields) | members


def _compile(declared: Type, omit_nulls: bool) -> Conformer:
    match declared:
        case types.Json() | types.Region():
            return _json
        case types.Anything():
            return _present
        case types.Either():
            return _either([conformer(option, omit_nulls=omit_nulls) for option in declared.options])
        case types.Nullable(inner=inner):
            check = conformer(inner, omit_nulls=omit_nulls)
            return lambda value: None if value is None else check(value)
        case types.ListOf(item=item):
            return _list(conformer(item, omit_nulls=omit_nulls))
        case types.MapOf(value=member):
            return _object(types.Object(extra=member), omit_nulls, omit_nulls)
        case types.Object():
            return _object(declared, omit_nulls, omit_nulls)
        case types.Refined():
            return _refined(declared, omit_nulls)
        case types.Enum():
            return _enum(declared)
        case types.Timestamp():
            return _time(TimestampText, lambda text: times.format_timestamp(times.parse_timestamp(text)))
        case types.Duration():
            return _time(DurationText, lambda text: times.format_duration(times.parse_duration(text)))
        case types.Decimal():
            return _decimal
        case types.Uuid():
            return lambda value: _parsed(UuidText, value)
        case types.Date():
            return lambda value: _parsed(DateText, value)
        case types.File():
            return _file
        case types.Int():
            return _int
        case types.Number():
            return _number
        case types.String():
            return _string
        case types.Bool():
            return _scalar("a bool", bool)
        case types.Null():
            return _scalar("null", type(None))
        case types.Never():
            return _scalar("absent")


def _sensitive_mismatch(declared: Type) -> Mismatch:
    """It has no path, because even the keys of a sensitive map are sensitive."""
    return Mismatch(f"is sensitive and does not satisfy {types.describe(declared)}")


def _wrong_kind(expected: str, value: Value) -> Mismatch:
    return Mismatch(f"must be {expected}, not {kind_of(value)}")


def _scalar(expected: str, *kinds: type) -> Conformer:
    def check(value: Value) -> Value:
        if type(value) not in kinds:
            raise _wrong_kind(expected, value)
        return _json(value)

    return check


def _present(value: Value) -> Value:
    if value is None:
        raise Mismatch("must not be null")
    return _json(value)


def _string(value: Value) -> Value:
    if type(value) is str:
        return _json(value)
    if type(value) not in TYPED or type(value) in (BytesText, FileText):
        raise _wrong_kind("a string", value)
    return str(value)


def _number(value: Value) -> Value:
    if type(value) is NumericText and type(value := value.untyped()) is str:
        raise Mismatch("has more digits than a number holds; declare it as a decimal")
    if type(value) not in (int, float, Numeral):
        raise _wrong_kind("a number", value)
    return _json(value)


def _decimal(value: Value) -> Value:
    if type(value) is NumericText:
        return DecimalText(value)
    if type(value) is float:
        raise Mismatch(
            "must be a decimal, not a float, which is not exact: give a Decimal or text, "
            "or convert it with `decimal(...)`"
        )
    if type(value) is int:
        value = str(_json(value))
    return _parsed(DecimalText, value.digits if type(value) is Numeral else value)


def _parsed(kind: type[DecimalText | UuidText | DateText], value: Value) -> Value:
    if type(value) is kind:
        return value
    if type(value) is not str:
        raise _wrong_kind(kind.noun, value)
    try:
        return kind.parse(value)
    except ValueError as error:
        raise Mismatch(f"is not {kind.noun}: {error}") from None


def _file(value: Value) -> Value:
    if type(value) is not FileText:
        raise Mismatch(f"must be a file that a step made or a client uploaded, not {kind_of(value)}")
    return value


def _int(value: Value) -> Value:
    if type(value) is NumericText:
        value = _number(value)
    # JSON Schema counts 2.0 as an integer, and many encoders write it so.
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if type(value) is not int:
        raise _wrong_kind("an int", value)
    return _json(value)


def _enum(declared: types.Enum) -> Conformer:
    allowed = frozenset(declared.values)

    def check(value: Value) -> Value:
        if not isinstance(value, str) or value not in allowed:
            raise Mismatch(f"must be one of {', '.join(declared.values)}")
        return str(value)

    return check


def _time(kind: type[TimestampText | DurationText], canonical: Callable[[str], str]) -> Conformer:
    expected = kind.noun

    def check(value: Value) -> Value:
        if type(value) is kind:
            return value
        if type(value) is not str:
            raise _wrong_kind(expected, value)
        try:
            return canonical(value)
        except ValueError as error:
            raise Mismatch(f"is not {expected}: {error}") from None

    return check


def _json(value: Value) -> Value:
    return _normalised(value) if _check_json(value, 0) else value


def _normalised(value: Value) -> Value:
    if type(value) is dict:
        return {key: _normalised(member) for key, member in value.items()}
    if type(value) is list:
        return [_normalised(item) for item in value]
    if type(value) is Secret:
        return Secret(_normalised(value.value))
    if type(value) is NumericText:
        return DecimalText(value)
    return float(value) if type(value) is Numeral else value


def _check_json(value: Value, depth: int) -> bool:
    """Return whether it may hold a `Numeral` or a `NumericText`, which are not in normal form."""
    kind = type(value)
    if kind is str:
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise Mismatch("holds text that is not valid Unicode") from None
    elif kind is int:
        if value.bit_length() > _MAX_INT_BITS:
            raise Mismatch("holds an integer of more than 4,200 digits")
    elif kind is float or kind is Numeral:
        if not math.isfinite(value):
            raise Mismatch("holds NaN or infinity, which JSON cannot")
        return kind is Numeral
    elif kind is dict or kind is list:
        if depth >= MAX_DEPTH:
            raise Mismatch(f"is nested more than {MAX_DEPTH} levels deep")
        if kind is dict:
            for key in value:
                _check_json(_key(key), depth + 1)
        found = False
        for part in value.values() if kind is dict else value:
            found |= _check_json(part, depth + 1)
        return found
    elif kind is Secret or kind is NumericText:
        return True
    elif not (value is None or kind is bool or kind in TYPED or value is WITHHELD):
        raise Mismatch(f"holds {kind_of(value)}, which is not JSON")
    return False


def _key(key: object) -> str:
    if type(key) is not str:
        raise Mismatch(f"has a key that is {kind_of(key)}; keys must be strings")
    return key


def _at(place: str | int, check: Conformer, value: Value) -> Value:
    try:
        return check(value)
    except Mismatch as mismatch:
        raise Mismatch(mismatch.problem, place, *mismatch.path) from None


def _list(check_item: Conformer) -> Conformer:
    def check(value: Value) -> Value:
        if type(value) is not list:
            raise _wrong_kind("a list", value)
        return [_at(index, check_item, item) for index, item in enumerate(value)]

    return check


def _object(declared: types.Object, omit_nulls: bool, omit_nulls_below: bool) -> Conformer:
    fields = declared.fields
    checks = {
        name: conformer(types.JSON if field.unchecked else field.type, omit_nulls=omit_nulls_below)
        for name, field in fields.items()
    }
    check_extra = conformer(declared.extra or types.JSON, omit_nulls=omit_nulls_below)
    needed = {name: field for name, field in fields.items() if field.required or field.default is not UNSET}
    omissible = {
        name
        for name, field in fields.items()
        if omit_nulls and name not in needed and not types.admits_null(field.type)
    }

    def check(value: Value) -> Value:
        if type(value) is not dict:
            raise _wrong_kind("a map", value)
        members = {}
        for name, member in value.items():
            if name in checks:
                if member is not None or name not in omissible:
                    members[name] = _at(name, checks[name], member)
            elif declared.closed:
                meant = nearest(_key(name), fields)
                raise Mismatch("is not declared" + (f"; did you mean {meant}?" if meant else ""), name)
            else:
                members[name] = _at(_json(_key(name)), check_extra, member)
        for name, field in needed.items():
            if name not in members:
                if field.required:
                    raise Mismatch("is required", name)
                members[name] = _at(name, checks[name], field.default)
        return members

    return check


def _refined(declared: types.Refined, omit_nulls: bool) -> Conformer:
    options = [conformer(option, omit_nulls=omit_nulls) for option in declared.any_of or declared.one_of]
    check_inner = conformer(types.JSON if types.is_union(declared) else declared.inner, omit_nulls=omit_nulls)
    broken_rule = None
    if declared.rules:
        # Importing jsonschema costs a tenth of a second, which most commands need not pay.
        from workfile_celery.plan.rules import compile_rules

        broken_rule = compile_rules(declared.rules)

    def check(value: Value) -> Value:
        if options:
            value = _choose(options, value, exactly_one=bool(declared.one_of))
        try:
            value = check_inner(value)
        except Mismatch as mismatch:
            if declared.sensitive and mismatch.path:
                raise _sensitive_mismatch(declared) from None
            raise
        if broken_rule and (rule := broken_rule(reveal(value) if is_sensitive(value) else value)):
            raise Mismatch(f"breaks the constraint {rule}")
        # A null is only the absence of the secret, and `??` and narrowing must see it.
        return Secret(value) if declared.sensitive and value is not None else value

    return check


def _either(options: list[Conformer]) -> Conformer:
    def check(value: Value) -> Value:
        accepted = _accepted(options, value, "alternatives")
        # A string that happens to read as a time is not rewritten as one.
        unchanged = [each for each in accepted if each == value] or accepted
        return _least_retyped(unchanged, value)

    return check


def _choose(options: list[Conformer], value: Value, *, exactly_one: bool) -> Value:
    accepted = _accepted(options, value, f"{'oneOf' if exactly_one else 'anyOf'} alternatives")
    if exactly_one and len(accepted) > 1:
        raise Mismatch("satisfies more than one of its oneOf alternatives")
    return _least_retyped(accepted, value)


def _least_retyped(accepted: list[Value], value: Value) -> Value:
    """So that a uuid stays one in a `string or uuid`, and a string stays one in a `decimal or string`."""
    return min(accepted, key=lambda each: retyped(each, value)) if len(accepted) > 1 else accepted[0]


def retyped(after: Value, before: Value) -> int:
    """Return how many parts gained, lost or changed a type that JSON lacks."""
    if type(after) is Secret:
        return retyped(after.value, before.value if type(before) is Secret else before)
    if type(after) is dict and type(before) is dict:
        return sum(retyped(after[key], before[key]) for key in after.keys() & before.keys())
    if type(after) is list and type(before) is list:
        return sum(map(retyped, after, before))
    if type(before) is Numeral or type(before) is NumericText:
        return type(after) is str
    return type(after) is not type(before) and (type(after) in TYPED or type(before) in TYPED)


def _accepted(options: list[Conformer], value: Value, noun: str) -> list[Value]:
    accepted = []
    for check in options:
        try:
            accepted.append(check(value))
        except Mismatch:
            continue
    if not accepted:
        raise Mismatch(f"satisfies none of its {noun}")
    return accepted
