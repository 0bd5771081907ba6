"""Comparing a value with what a test expects of it."""

import json
from collections.abc import Iterator
from typing import Final

from workfile_celery.formats.tree import ListNode, MapNode, Node, text_of
from workfile_celery.plan.patterns import compile_pattern
from workfile_celery.plan.typed import FileText, Numeral, Typed
from workfile_celery.plan.values import Secret, Value, conceal, equal, is_sensitive
from workfile_celery.sdk import FileError
from workfile_celery.testing import files
from workfile_celery.testing.typed_data import OPERATOR, as_written, data_of, operand

_LONGEST_VALUE: Final = 300


def brief(value: Value) -> str:
    text = json.dumps(conceal(value), ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."


def faults_of(expected: Node) -> Iterator[tuple[Node, str]]:
    """What is wrong with the expectation itself."""
    if pattern := operand(expected, "$matches"):
        try:
            if (text := text_of(pattern)) is None:
                raise ValueError("it is not a string")
            compile_pattern(text)
        except ValueError as error:
            yield pattern, f"`$matches` takes a regular expression: {str(error).rstrip('.')}."
    elif members := operand(expected, files.OPERATOR):
        if not isinstance(members, MapNode) or members.members.keys() - set(files.EXPECTED_KEYS):
            yield members, f"Here `$file` takes a map with any of {', '.join(files.EXPECTED_KEYS)}."
        yield from faults_of(members)
    elif operand(expected, OPERATOR):
        found: list[tuple[Node, str]] = []
        data_of(expected, lambda *fault: found.append(fault))
        yield from found
    elif isinstance(expected, MapNode | ListNode):
        for part in expected.items if isinstance(expected, ListNode) else expected.members.values():
            yield from faults_of(part)


def differences(
    expected: Node, actual: Value, subject: str, *, exact: bool, hidden: bool = False
) -> Iterator[tuple[Node, str]]:
    """Where they differ, and how. Unless `exact`, a map may have members that are not expected."""
    if operand(expected, "$withheld"):
        if not (hidden or is_sensitive(actual)):
            yield expected, f"{subject} is {brief(actual)}, which is not sensitive."
        return
    if type(actual) is Secret:
        actual, hidden = actual.value, True
    if pattern := operand(expected, "$matches"):
        if not isinstance(actual, str) or not compile_pattern(text_of(pattern) or "").search(actual):
            yield pattern, f"{subject} is {_seen(actual, hidden)}, which does not match."
    elif isinstance(members := operand(expected, files.OPERATOR), MapNode):
        yield from _file_differences(members, actual, subject, hidden)
    elif operand(expected, OPERATOR):
        typed = data_of(expected)
        if type(typed) is not type(actual) or not equal(typed, actual):
            seen = as_written(actual) if isinstance(actual, Typed) else actual
            wanted = "what was expected" if hidden else brief(as_written(typed))
            yield expected, f"{subject} is {_seen(seen, hidden)}, not {wanted}."
    elif isinstance(expected, MapNode) and type(actual) is dict:
        for name, member in expected.members.items():
            if name in actual:
                yield from differences(member, actual[name], f"{subject}.{name}", exact=exact, hidden=hidden)
            else:
                yield expected.keys[name], f"{subject} has no `{name}`: it is {_seen(actual, hidden)}."
        if exact and (extra := {name: actual[name] for name in actual if name not in expected.members}):
            yield expected, f"{subject} also has {_seen(extra, hidden)}."
    elif isinstance(expected, ListNode) and type(actual) is list and len(actual) == len(expected.items):
        for index, item in enumerate(expected.items):
            yield from differences(item, actual[index], f"{subject}[{index}]", exact=exact, hidden=hidden)
    elif not equal(value := data_of(expected), actual):
        # As a float, a decimal would lose the very digits that differ.
        written = value.digits if isinstance(value, Numeral) else brief(value)
        wanted = "what was expected" if hidden else written
        yield expected, f"{subject} is {_seen(actual, hidden)}, not {wanted}."


def _file_differences(
    expected: MapNode, actual: Value, subject: str, hidden: bool
) -> Iterator[tuple[Node, str]]:
    if type(actual) is not FileText:
        yield expected, f"{subject} is {_seen(actual, hidden)}, not a file."
        return
    try:
        yield from differences(expected, files.seen_in(actual, expected), subject, exact=False, hidden=hidden)
    except FileError:
        yield expected, f"The content of {subject} is not known, for it was given only a `size`."


def _seen(value: Value, hidden: bool) -> str:
    return "sensitive" if hidden else brief(value)
