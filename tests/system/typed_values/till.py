"""Actions, and tasks of a Celery app with its own worker, that give and inspect Python's scalars."""

import os
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from celery import Celery

from workfile_celery.sdk import SENSITIVE, ActionError, Connector, Context

ROW = {
    "price": Decimal("19.90"),
    "id": UUID("123e4567-e89b-12d3-a456-426614174000"),
    "due": date(2026, 3, 1),
    "at": datetime(2026, 3, 1, 0, 30, 0, 250, tzinfo=timezone(timedelta(hours=2))),
    "naive": datetime.fromisoformat("2026-03-01T09:00:00"),
    "opens": time(9, 30),
    "blob": b"\xff\x00",
    "text": "19.90",
}


def described(row):
    return {name: repr(row[name]) for name in sorted(row)}


app = Celery("till", broker=os.environ.get("TILL_URL"), backend=os.environ.get("TILL_URL"))
app.conf.broker_transport_options = {"global_keyprefix": os.environ.get("TILL_PREFIX")}
app.conf.result_backend_transport_options = app.conf.broker_transport_options


@app.task(shared=False)
def task_row():
    return ROW


@app.task(shared=False)
def task_describe(row):
    return described(row)


@app.task(shared=False)
def task_total(price, seats):
    return price * seats


@app.task(shared=False)
def task_annotated(price: Decimal, id: UUID, due: date) -> dict[str, str]:
    return described({"price": price, "id": id, "due": due})


till = Connector("till")
for task in (task_row, task_describe, task_total, task_annotated):
    till.task(task, effect="read")


@till.action(effect="read")
def row(ctx: Context) -> Any:
    return ROW


@till.action(effect="read")
def secret_row(ctx: Context) -> Annotated[Any, SENSITIVE]:
    return ROW


@till.action(effect="read")
def describe(ctx: Context, row: Any) -> dict[str, str]:
    return described(row)


@till.action(effect="read")
def is_row(ctx: Context, row: Any) -> bool:
    return described(row) == described(ROW)


@till.action(effect="read")
def padding(ctx: Context) -> str:
    return "x" * 100_000


@till.action(effect="read")
def fails_once(ctx: Context, mark: str) -> None:
    if not Path(mark).exists():
        Path(mark).touch()
        raise ActionError("till.jam", "The drawer is stuck.")
