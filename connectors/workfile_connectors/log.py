"""Lines in the worker's log.

They are reads: nothing that a workflow can observe changes, a repeat does no harm, there is nothing to
undo, and they are most wanted in a dry run and in `reconcile`, where writes do not execute.
"""

import json
import logging
import re
from typing import Annotated, Any

from workfile_celery.sdk import AS_JSON, Connector, Context

log = Connector("log", version="1.0.0", description=__doc__)

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


@log.action(effect="read")
def info(ctx: Context, message: str, data: Annotated[Any, AS_JSON] = None) -> None:
    """Log `message`, and `data` as JSON, at the level INFO."""
    _write(ctx, logging.INFO, message, data)


@log.action(effect="read")
def warning(ctx: Context, message: str, data: Annotated[Any, AS_JSON] = None) -> None:
    """Log `message`, and `data` as JSON, at the level WARNING."""
    _write(ctx, logging.WARNING, message, data)


@log.action(effect="read")
def error(ctx: Context, message: str, data: Annotated[Any, AS_JSON] = None) -> None:
    """Log `message`, and `data` as JSON, at the level ERROR. The step still succeeds."""
    _write(ctx, logging.ERROR, message, data)


def _write(ctx: Context, level: int, message: str, data: Any) -> None:
    # A workflow's data can neither forge another line nor drive a terminal. Text is either as given or
    # as JSON spells it, which are the forms in which the log looks for secrets.
    parts = [_json(message) if _CONTROL_CHARACTERS.search(message) else message]
    ctx.log.log(level, "%s", " ".join(parts if data is None else [*parts, _json(data)]))


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
