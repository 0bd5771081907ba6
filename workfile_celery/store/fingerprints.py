"""How events and waits find each other without a scan.

A *shape* is the list of payload paths that some wait matches on. An event is indexed once for each shape
that plans use with its name, under a fingerprint of its values at those paths. A wait looks up the one
fingerprint of the values that it wants.
"""

import contextlib
import hashlib
from collections.abc import Iterable
from typing import Final

from workfile_celery.engine.decisions import Filter
from workfile_celery.plan import times
from workfile_celery.plan.values import Value, identity, member_at, reveal

# Every broadcast event is indexed under this too, for plans that compute the event's name.
EVERY_EVENT: Final = "every"


def filter_fingerprints(wanted: Filter, path: str) -> tuple[str, str]:
    """For events to anyone, and for events pinned to the step at `path`."""
    if wanted.any_name:
        return EVERY_EVENT, EVERY_EVENT
    values = reveal(wanted.match)
    return _fingerprint(wanted.event_name, values, None), _fingerprint(wanted.event_name, values, path)


def event_fingerprint(name: str, payload: Value, shape: Iterable[str], step: str | None = None) -> str:
    return _fingerprint(name, {path: member_at(payload, path) for path in shape}, step)


def exact_filter_fingerprint(wanted: Filter) -> str:
    """Unlike the index, it tells two spellings of a time apart, as a wait on an untyped payload does."""
    return _digest([wanted.event_name, reveal(wanted.match)])


def exact_event_fingerprint(name: str, payload: Value, shape: Iterable[str]) -> str:
    return _digest([name, {path: member_at(payload, path) for path in shape}])


def _fingerprint(name: str, values: dict[str, Value], step: str | None) -> str:
    return _digest([name, step, {path: _one_spelling(value) for path, value in values.items()}])


def _digest(value: Value) -> str:
    return hashlib.sha256(identity(value).encode()).hexdigest()[:32]


def _one_spelling(value: Value) -> Value:
    """Payloads are indexed before any schema types them, so whatever could be a time is treated as one."""
    if type(value) is str and len(value) < 64:
        with contextlib.suppress(ValueError):
            return times.format_timestamp(times.parse_timestamp(value))
        with contextlib.suppress(ValueError):
            return times.format_duration(times.parse_duration(value))
    if type(value) is list:
        return [_one_spelling(item) for item in value]
    return {key: _one_spelling(member) for key, member in value.items()} if type(value) is dict else value
