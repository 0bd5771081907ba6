"""A whole JSON Schema, written by a workflow's author. No reference in it is ever fetched."""

import json
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from workfile_celery.plan.patterns import compile_pattern
from workfile_celery.plan.rules import SAFE_KEYWORDS
from workfile_celery.plan.values import Value

Place: TypeAlias = tuple[str | int, ...]

_LONGEST_RULE: Final = 200
_PATTERNS: Final = FormatChecker(())


@_PATTERNS.checks("regex", raises=ValueError)
def _is_pattern(pattern: object) -> bool:
    return not isinstance(pattern, str) or compile_pattern(pattern) is not None


def faults_in(schema: dict[str, Value]) -> Iterator[tuple[Place, str]]:
    """What keeps the schema from being used, and where."""
    if not isinstance(schema.get("$schema", ""), str):
        yield ("$schema",), "`$schema` is the address of a JSON Schema dialect."
        return
    dialect = _dialect(schema)
    errors = list(dialect(dialect.META_SCHEMA, format_checker=_PATTERNS).iter_errors(schema))
    for error in errors:
        cause = best_match([error])
        reason = f"This pattern is not valid RE2: {cause.cause}" if cause.cause else cause.message
        yield tuple(cause.absolute_path), f"{reason[:_LONGEST_RULE]}."
    if not errors:
        resource = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
        for reference in _dangling(resource, Registry().resolver_with_root(resource)):
            yield (), f"The reference {json.dumps(reference)} is to nothing within this schema."


def mismatch(schema: dict[str, Value], value: Value, subject: str) -> str | None:
    """A sentence on the most telling way in which a plain value breaks the schema. It quotes no value."""
    # With `$schema`, a reference to the root would go back to the stock keywords.
    rules = {keyword: rule for keyword, rule in schema.items() if keyword != "$schema"}
    checker = validators.extend(_dialect(schema), SAFE_KEYWORDS)  # type: ignore[no-untyped-call]
    try:
        error = best_match(checker(rules, registry=Registry()).iter_errors(value))
    except (RecursionError, Unresolvable):
        return f"{subject} cannot be checked: the schema's references lead to no rule."
    return None if error is None else _sentence(error, subject)


def _dialect(schema: dict[str, Value]) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


def _dangling(resource: Resource[Any], resolver: Any) -> Iterator[str]:
    resolver = resolver.in_subresource(resource)
    if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError):
            yield reference
    for part in resource.subresources():
        yield from _dangling(part, resolver)


def _sentence(error: Any, subject: str) -> str:
    assert isinstance(error, ValidationError)
    place = subject + "".join(f"[{at}]" if type(at) is int else f".{at}" for at in error.absolute_path)
    rule: Value = error.validator_value
    given: Value = error.instance
    if error.validator == "required" and isinstance(rule, list):
        return f"{place}.{next(name for name in rule if name not in given)} is required."
    if error.validator is None:
        return f"{place} holds a value that the schema forbids."
    return (
        f"{place} breaks the rule {error.validator}: {json.dumps(rule, ensure_ascii=False)[:_LONGEST_RULE]}."
    )
