"""A connector that loads rows into the ledger. A test stops it at a row, with a gate or with a fault."""

import asyncio
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from workfile_celery.sdk import ActionError, Connector, Context

loader = Connector("loader")
TYPED = {
    "price": Decimal("19.90"),
    "id": UUID(int=7),
    "day": date(2026, 1, 31),
    "at": datetime(2026, 1, 31, 9, tzinfo=UTC),
    "plain": ["19.90", 2**70, 0.1, {}, None],
}


def _path(ctx, name):
    folder = Path("ledgers", ctx.workflow)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def _enter(ctx, line):
    with _path(ctx, "ledger").open("a") as ledger:
        ledger.write(f"{line}\n")


def _pass(ctx, gate):
    _enter(ctx, f"at {gate}")
    while not _path(ctx, gate).exists():
        time.sleep(0.01)


def _load(ctx, rows, stop_at, fault):
    """Only the first attempt stops. It saves every 10,000 rows."""
    first = ctx.checkpoint or 0
    _enter(ctx, f"attempt {ctx.attempt} from {first}")
    for row in range(first, rows):
        if row == stop_at and ctx.attempt == 1:
            if fault:
                raise ActionError("loader.bad_row", "A row is bad.", retryable=fault == "passing")
            _pass(ctx, "stop")
        ctx.progress(row + 1, rows, "Loading <b>rows</b>")
        if (row + 1) % 10_000 == 0:
            ctx.save_checkpoint(row + 1)
    return rows - first


@loader.action(idempotency="natural")
def upsert(ctx: Context, rows: int = 100_000, stop_at: int = -1, fault: str = "") -> int:
    return _load(ctx, rows, stop_at, fault)


@loader.action()
def insert(ctx: Context, rows: int = 100_000, stop_at: int = -1, fault: str = "") -> int:
    return _load(ctx, rows, stop_at, fault)


@loader.action(effect="read")
def scan(ctx: Context, rows: int = 100_000, stop_at: int = -1, fault: str = "") -> int:
    return _load(ctx, rows, stop_at, fault)


@loader.action(idempotency="natural")
def overtaken(ctx: Context) -> str:
    """Each attempt waits at a gate of its own, and then saves. The second fails, so that a third looks."""
    if ctx.attempt == 3:
        return ctx.checkpoint
    _pass(ctx, f"gate{ctx.attempt}")
    try:
        ctx.progress(f"of attempt {ctx.attempt}")
        ctx.save_checkpoint(f"of attempt {ctx.attempt}")
        _enter(ctx, f"saved {ctx.attempt}")
    except Exception:
        _enter(ctx, "swallowed")
    finally:
        _enter(ctx, f"left {ctx.attempt}")
    _pass(ctx, "end")
    raise ActionError("loader.busy", "Later.", retryable=True)


@loader.action(effect="read")
def remember(ctx: Context, value: Any = None, size: int = 0, gate: str = "") -> bool:
    """Whether the second attempt gets what the first saved."""
    saved = "x" * size if size else TYPED if value is None else {"reversed": value[::-1], "value": value}
    if ctx.attempt > 1:
        return repr(ctx.checkpoint) == repr(saved)
    ctx.progress(message=f"Looking for {value}")
    ctx.save_checkpoint(saved)
    if gate:
        _pass(ctx, gate)
    raise ActionError("loader.busy", "Later.", retryable=True)


@loader.action(effect="read")
async def pages(ctx: Context, blocking: bool = False) -> int:
    if ctx.attempt > 1:
        return ctx.checkpoint
    if blocking:
        ctx.save_checkpoint(1)
    for page in range(1, 4):
        ctx.progress(page, 3)
        await ctx.asave_checkpoint(page)
        await asyncio.sleep(0)
    raise ActionError("loader.busy", "Later.", retryable=True)


@loader.action(effect="read")
def odd(ctx: Context, gate: str) -> None:
    ctx.progress(float("nan"), 10**400, "a\ud800\nb " + "long " * 10_000)
    _pass(ctx, gate)
