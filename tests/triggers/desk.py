"""A connector with an event and a poll. The poll reads a file, and a test opens its gate or breaks it."""

import json
import os
import signal
import time
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

from workfile_celery.sdk import SENSITIVE, ActionError, Connector, Context, Item

desk = Connector("desk", version="1.0.0")


class Ticket(TypedDict):
    n: int
    customer: NotRequired[str]


class Card(TypedDict):
    n: int
    number: Annotated[str, SENSITIVE]


class Region(TypedDict):
    region: str


desk.event("ticket", payload=Ticket, binding="ticket")
desk.event("card", payload=Card, binding="card")
desk.trigger("regional", kind="event", config=Region, payload=Ticket, binding="ticket")


@desk.poll(binding="ticket")
def inbox(ctx: Context, cursor: int | None, folder: str) -> tuple[list[Item[Ticket]], int]:
    """Its items have no ids, so only the cursor keeps them from repeating."""
    box = Path(folder)
    _note(box, "+")
    try:
        lines = (box / "items").read_text().splitlines()
        if (box / "broken").exists():
            raise ActionError("desk.down", "The desk answered 500.", retryable=True)
        while (box / "slow").exists():
            time.sleep(0.01)
        if (box / "deadly").exists() and len(lines) > (cursor or 0):
            (box / "deadly").unlink()
            os.killpg(0, signal.SIGKILL)
        return [Item(json.loads(line)) for line in lines[cursor or 0 :]], len(lines)
    finally:
        _note(box, "-")


def _note(box, mark):
    with (box / "calls").open("a") as file:
        file.write(mark)
