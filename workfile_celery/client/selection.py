"""Choosing many runs by what happened to them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass

from workfile_celery.client.naming import listed_name
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.runtime import views
from workfile_celery.runtime.views import ENDED, RUN_PATH, RunSummary, RunView
from workfile_celery.runtime.views.progress import Progress


@dataclass(frozen=True)
class Selector:
    """`code` and `step` take `*` for any text. `since` and `until` are timestamps, or durations ago."""

    workflow: str | None = None
    status: str | None = None
    code: str | None = None
    step: str | None = None
    since: str | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        # An unset shell variable must not widen a selection to every run.
        for name, given in vars(self).items():
            if given is not None and not given.strip():
                raise WorkfileError("usage", f"--{name} is empty.")

    def __bool__(self) -> bool:
        return any(astuple(self))

    def covers(self, step: str, code: str | None) -> bool:
        return matches(self.step, step) and matches(self.code, code)


def select(session: Session, selector: Selector, statuses: Sequence[str] = ()) -> Iterator[RunSummary]:
    """Newest first within each status. `statuses` is what is looked at when the selector names none."""
    since_ms, until_ms = period_of(selector, session.runtime.clock.now_ms())
    workflow = selector.workflow and listed_name(session, selector.workflow)
    seen = set()
    for status in [selector.status] if selector.status or not statuses else statuses:
        for run in views.list_runs(session.store, workflow, status, since_ms, until_ms):
            if run.id not in seen and is_at_fault(selector, run, viewer(session)):
                seen.add(run.id)
                yield run


def viewer(session: Session) -> Callable[[str], RunView]:
    return lambda run: Progress(session.runtime, run).refresh()


def period_of(selector: Selector, now_ms: int) -> tuple[int | None, int | None]:
    since_ms, until_ms = _moment(selector.since, "since", now_ms), _moment(selector.until, "until", now_ms)
    if since_ms is not None and until_ms is not None and since_ms > until_ms:
        raise WorkfileError("usage", "--since is later than --until, so no run could match.")
    return since_ms, until_ms


def is_at_fault(selector: Selector, run: RunSummary, view_of: Callable[[str], RunView]) -> bool:
    """Match an ended run by its error, failed undos and writes in doubt, and any other by its open steps."""
    if selector.code is None and selector.step is None:
        return True
    if run.newer_format:
        return False
    if run.status in ENDED:
        errors = [run.error, *run.undo_errors, *run.in_doubt]
        return any(selector.covers(error["step"], error["code"]) for error in errors if error)
    view = view_of(run.id)
    at = [(step.path, step.error and step.error["code"]) for step in view.steps if step.ended_at is None]
    at += [(hold.path, hold.code) for hold in view.held if hold.path == RUN_PATH]
    return any(selector.covers(path, code) for path, code in at)


def matches(pattern: str | None, text: str | None) -> bool:
    """`*` stands for any text, and no pattern matches anything."""
    if pattern is None or text is None:
        return pattern is None
    return re.fullmatch(".*".join(map(re.escape, re.split(r"\*+", pattern))), text) is not None


def _moment(text: str | None, option: str, now_ms: int) -> int | None:
    if text is None:
        return None
    with suppress(ValueError):
        return times.epoch_ms(times.parse_timestamp(text))
    with suppress(ValueError):
        if (ago_ms := times.to_ms(times.parse_duration(text))) >= 0:
            return now_ms - ago_ms
    message = (
        f"--{option} takes a timestamp such as 2026-01-31T09:00:00Z, or a time ago such as 2h, not {text}."
    )
    raise WorkfileError("usage", message)
