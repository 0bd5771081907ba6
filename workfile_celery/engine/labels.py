"""The labels by which a run is found: those of `x-labels`, its queue key, and the default ones.

Expressions see every sensitive value as withheld, so no label holds one or tells anything about one.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Final, TypeAlias

from workfile_celery.engine.program import Program
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.labels import DEFAULTS, MOST_VALUES, QUEUE_KEY, Labels, is_name, spelt, spelt_number
from workfile_celery.plan.typed import DateText, DecimalText, UuidText
from workfile_celery.plan.unloaded import loaded
from workfile_celery.plan.values import WITHHELD, Fault, Secret, Value, ValueWithheld, is_sensitive
from workfile_celery.plan.workflow import Workflow

# A name with None has no value here, and inherits none.
OwnLabels: TypeAlias = dict[str, str | list[str] | None]

_LONGEST_DEFAULT: Final = 64
_MOST_DEFAULTS: Final = 16
_LARGEST_INT: Final = 10**_LONGEST_DEFAULT
_TEXTS: Final = frozenset({str, UuidText, DateText, DecimalText})
_WEBHOOK: Final = frozenset({"body", "headers", "query"})
_WORD: Final = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_CREDENTIAL: Final = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|authorization|(api|access|private|signing) ?key"
    r"|card ?number|token\b|\b(pwd|pass|auth|cookie|signature|jwt|otp|pin|cvv|cvc|ssn)\b"
)
_IDENTIFIER: Final = re.compile(r"\b(id|uuid|number|no|key|ref|reference|email)$")


def labels_of(
    program: Program, workflow: Workflow, inputs: Value, entry: str | None = None, payload: Value = None
) -> OwnLabels:
    """Return a new run's own labels. One that cannot be evaluated is left out, and never stops the run."""
    declared, inputs, payload = workflow.labels, loaded(inputs), loaded(payload)
    trigger = next(each for each in workflow.triggers if each.name == entry) if entry else None
    found: OwnLabels = {}
    if declared or (trigger and trigger.queue_by):
        scope: dict[str, Value] = {"inputs": _withheld(inputs)}
        if trigger:
            scope[trigger.name] = _withheld(payload)
            key = _evaluate(program, trigger.queue_by, scope)
            if declared:
                others = dict.fromkeys(each.name for each in workflow.triggers)
                scope = others | scope | {"trigger": {"name": entry}}
                scope |= _projected(program, trigger.into, scope)
        found = {name: _held(_evaluate(program, expr, scope)) for name, expr in declared.items()}
        found.pop(DEFAULTS, None)
        if trigger and trigger.queue_by:
            found.setdefault(QUEUE_KEY, _held(key))
    if DEFAULTS not in declared:
        defaults = default_labels(inputs, payload)
        found = found | {n: held for n, held in defaults.items() if n not in found} if found else defaults
    return _bounded(found) if list in map(type, found.values()) else found


def default_labels(inputs: Value, payload: Value) -> OwnLabels:
    """Return the short strings, ints and uuids at the top of the payload, and then of the inputs."""
    found = _at_top(inputs)
    if payload is not None:
        given = _at_top(payload)
        found = given | {name: held for name, held in found.items() if name not in given}
    if len(found) > _MOST_DEFAULTS:
        names = _identifiers_first(name for name, held in found.items() if held)
        found |= dict.fromkeys(names[_MOST_DEFAULTS:])
        # Only as many refusals as a child could use are worth sending with it.
        refused = [name for name, held in found.items() if not held][:MOST_VALUES]
        found = {name: found[name] for name in (*names[:_MOST_DEFAULTS], *refused)}
    return found


def labels_of_earlier(inputs: Value, payload: Value, queue_key: Value) -> OwnLabels:
    """Return the labels of a run that was stored without any. Its plan declares none."""
    keyed = {} if queue_key is None else {QUEUE_KEY: _held(queue_key)}
    return _bounded(keyed | {n: h for n, h in default_labels(inputs, payload).items() if n not in keyed})


def with_inherited(own: Mapping[str, str | list[str] | None], parent: Labels) -> Labels:
    """Return a child's labels, as include/labels.lua makes them. A parent's several values are not its."""
    inherited = {name: held for name, held in parent.items() if name not in own and isinstance(held, str)}
    return {name: held for name, held in own.items() if held} | inherited


def kept_for_retry(own: OwnLabels, original: Labels, inputs: Value, payload: Value) -> OwnLabels:
    """Return a retry's labels: its own, and the rest of the original's, which had these inputs and payload.

    What came from a member that the retry has changed or lost is not kept.
    """
    stale = default_labels(inputs, payload)
    return _bounded(own | {n: held for n, held in original.items() if n not in own and n not in stale})


def _at_top(value: Value) -> OwnLabels:
    if type(value) is list:
        return _at_top_of_each(value)
    if type(value) is not dict:
        return {}
    # The envelope of a webhook or a CloudEvent says little about what it concerns.
    if "headers" in value and value.keys() == _WEBHOOK:
        return _at_top(value["body"])
    if "specversion" in value and "data" in value:
        data = value["data"]
        value = {"subject": value.get("subject")} | (data if type(data) is dict else {})
    found: OwnLabels = {}
    for name, member in value.items():
        kind = type(member)
        if kind is str or kind is UuidText:
            is_short = len(member) <= _LONGEST_DEFAULT and not (member[10:11] == "T" and _is_time(member))
            if is_short and _is_default_name(name) and (text := spelt(member)):
                found[name] = text
        elif kind is int:
            if -_LARGEST_INT < member < _LARGEST_INT and _is_default_name(name):
                found[name] = str(member)
        elif (kind is Secret or member is WITHHELD) and is_name(name):
            found[name] = None
    return found


def _at_top_of_each(items: list[Value]) -> OwnLabels:
    """Gather a batch's values by name, for as long as a run could hold more of them."""
    gathered: dict[str, dict[str, None]] = {}
    for item in items[:MOST_VALUES]:
        for name, text in _at_top(item).items() if type(item) is dict else ():
            gathered.setdefault(name, {}).update({text: None} if isinstance(text, str) else {})
    return {name: _one_or_several(list(gathered[name])) for name in _identifiers_first(gathered)}


def _is_time(text: str) -> bool:
    return text[4] == text[7] == "-" and text[:4].isdigit() and text[13:14] == ":"


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


@functools.lru_cache(4096)
def _is_credential(name: str) -> bool:
    return _CREDENTIAL.search(_words(name)) is not None or not is_name(name)


def _is_default_name(name: str) -> bool:
    """Whether it may name a label. Lists show labels, so not if it seems to name a credential."""
    return len(name) <= _LONGEST_DEFAULT and not _is_credential(name)


def _identifiers_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: not _IDENTIFIER.search(_words(name)))


def _bounded(labels: OwnLabels) -> OwnLabels:
    """Keep the first value of each label, and of the others as many as there is room for, in order."""
    room = MOST_VALUES - sum(held is not None for held in labels.values())
    bounded = dict(labels)
    for name, held in labels.items():
        if isinstance(held, list):
            kept = held[: 1 + max(room, 0)]
            bounded[name], room = _one_or_several(kept), room - len(kept) + 1
    return bounded


def _withheld(value: Value) -> Value:
    def copy(part: Value) -> Value:
        if type(part) is dict:
            return {name: copy(member) for name, member in part.items()}
        if type(part) is list:
            return [copy(item) for item in part]
        return WITHHELD if type(part) is Secret else part

    return copy(value) if is_sensitive(value) else value


def _evaluate(program: Program, expr: Expr | None, scope: Mapping[str, Value]) -> Value:
    # A name is missing from the scope if the `into` that binds it has failed.
    with suppress(Fault, ValueWithheld, KeyError):
        return None if expr is None else program.expression(expr)(scope)
    return None


def _projected(program: Program, into: Expr | None, scope: Mapping[str, Value]) -> dict[str, Value]:
    bindings = _evaluate(program, into, scope)
    return bindings if type(bindings) is dict else {}


def _held(value: Value) -> str | list[str] | None:
    if type(value) is not list:
        return _text(value)
    return _one_or_several(list(dict.fromkeys(filter(None, map(_text, value[:MOST_VALUES])))))


def _one_or_several(texts: list[str]) -> str | list[str] | None:
    return texts if len(texts) > 1 else next(iter(texts), None)


def _text(value: Value) -> str | None:
    if type(value) in _TEXTS:
        return spelt(value)
    if isinstance(value, int | float) and -_LARGEST_INT < value < _LARGEST_INT:
        return spelt_number(value)
    return None
