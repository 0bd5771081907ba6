"""`doctor`'s check of attempts that run unusually long."""

import shlex
from collections.abc import Iterator
from typing import Final

from workfile_celery.doctor.redis_checks import Finding
from workfile_celery.store.store import Store
from workfile_celery.telemetry import long_attempts

_SHOWN: Final = 10


def check_attempts(store: Store) -> Iterator[Finding]:
    found = long_attempts.find(store)
    for slots in found.blocked:
        message = f"{slots.worker} can start no action: long attempts take its every slot ({slots.count})."
        yield Finding("slots", "fault", message, "Abandon those that hang, and give their steps a timeout.")
    for ref, process, age_ms, usual_ms in found.attempts[:_SHOWN]:
        usual = "" if usual_ms is None else f" It usually ends within {usual_ms / 1000:g} s."
        message = f"{ref.step} of {ref.workflow} has been in {ref.action} for {age_ms // 1000} s"
        message += f", on {process}.{usual}"
        command = f"workfile abandon {ref.run} {shlex.quote(ref.step)} --attempt {ref.attempt}"
        yield Finding("attempts", "warning", message, command)
    for process, age_ms in found.stuck[:_SHOWN]:
        message = (
            f"Process {process} has been in one task for {age_ms // 1000} s, and names no attempt. "
            "It is in a poll, or in a call that holds Python's lock, whose attempt counts as lost."
        )
        yield Finding("attempts", "warning", message, "Abandon the lost attempt, or end that process.")
    if more := len(found.attempts[_SHOWN:]) + len(found.stuck[_SHOWN:]):
        yield Finding("attempts", "warning", f"{more} more run unusually long.")
    if not (found.attempts or found.stuck):
        yield Finding("attempts", "ok", "No attempt runs unusually long.")
