"""Logs without secrets: while an action runs, every record of the process is scrubbed, whoever writes it."""

import functools
import logging
import traceback
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from workfile_celery.runtime.scrubbing import Scrubber

_active: list[Scrubber] = []
_of_actions = logging.getLogger("workfile.action")


@functools.cache
def install() -> None:
    make_record = logging.getLogRecordFactory()

    def make_scrubbed_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if scrubbers := _active.copy():
            text = _full_text(record)
            for scrubber in scrubbers:
                text = scrubber.text(text)
            record.msg, record.args, record.exc_info = text, (), None
        return record

    logging.setLogRecordFactory(make_scrubbed_record)
    # What the `log` connector and `ctx.log` write is meant to be read, whatever Celery's own level.
    logging.getLogger("workfile").setLevel(logging.INFO)


def _full_text(record: logging.LogRecord) -> str:
    try:
        text = record.getMessage()
    except Exception:
        text = f"{record.msg} (its arguments do not fit)"
    if record.exc_info:
        text += "\n" + "".join(traceback.format_exception(*record.exc_info)).rstrip()
    return text


@contextmanager
def scrubbed_by(scrubber: Scrubber) -> Iterator[None]:
    if not scrubber:
        yield
        return
    _active.append(scrubber)
    try:
        yield
    finally:
        _active.remove(scrubber)


class StepLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, run: str, workflow: str, step: str, attempt: int) -> None:
        about = {"run_id": run, "workflow": workflow, "step": step, "attempt": attempt}
        super().__init__(_of_actions, about)
        self._prefix = f"[{run} {step}#{attempt}] "

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        kwargs["extra"] = {**kwargs.get("extra", {}), **(self.extra or {})}
        return f"{self._prefix}{msg}", kwargs
