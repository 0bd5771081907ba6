"""JSON Schema's constraint keywords, checked without ever quoting the value."""

import json
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from workfile_celery.plan.patterns import compile_pattern
from workfile_celery.plan.typed import DecimalText
from workfile_celery.plan.values import Value, equal, identity

_Keyword: TypeAlias = Callable[[Any, Any, Value, Any], Iterator[ValidationError]]


def _pattern(_validator: Any, pattern: str, value: Value, _schema: Any) -> Iterator[ValidationError]:
    # The stock keyword backtracks.
    if isinstance(value, str) and not compile_pattern(pattern).search(value):
        yield ValidationError("pattern")


def _multiple_of(_validator: Any, step: float, value: Value, _schema: Any) -> Iterator[ValidationError]:
    # The stock keyword divides floats, and finds 19.99 no multiple of 0.01.
    if type(value) in (int, float, DecimalText) and Fraction(str(value)) % Fraction(repr(step)):
        yield ValidationError("multipleOf")


def _unique_items(_validator: Any, unique: bool, value: Value, _schema: Any) -> Iterator[ValidationError]:
    # The stock keyword is quadratic on lists of objects.
    if unique and isinstance(value, list) and len(set(map(identity, value))) < len(value):
        yield ValidationError("uniqueItems")


def _bound(keyword: str, holds: Callable[[Fraction, Fraction], bool]) -> _Keyword:
    # The stock keywords take a decimal for a string, and let it pass.
    def check(validator: Any, bound: float, value: Value, schema: Any) -> Iterator[ValidationError]:
        if type(value) is not DecimalText:
            yield from Draft202012Validator.VALIDATORS[keyword](validator, bound, value, schema)
        elif not holds(Fraction(value), Fraction(repr(bound))):
            yield ValidationError(keyword)

    return check


def _enum(_validator: Any, allowed: list[Value], value: Value, _schema: Any) -> Iterator[ValidationError]:
    if not any(equal(value, each) for each in allowed):
        yield ValidationError("enum")


def _const(validator: Any, only: Value, value: Value, schema: Any) -> Iterator[ValidationError]:
    return _enum(validator, [only], value, schema)


_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
SAFE_KEYWORDS = {"pattern": _pattern, "multipleOf": _multiple_of, "uniqueItems": _unique_items}
_KEYWORDS = {**SAFE_KEYWORDS, "enum": _enum, "const": _const, **{k: _bound(k, v) for k, v in _BOUNDS.items()}}
_Validator = validators.extend(Draft202012Validator, _KEYWORDS)  # type: ignore[no-untyped-call]


def compile_rules(rules: dict[str, Value]) -> Callable[[Value], str | None]:
    """A function that names the first rule that a plain value breaks."""
    validator = _Validator(rules, registry=Registry())

    def broken_rule(value: Value) -> str | None:
        error = next(validator.iter_errors(value), None)
        return error and f"{error.validator}: {json.dumps(error.validator_value, ensure_ascii=False)}"

    return broken_rule
