"""The schedule connector. `occurrences` says when its triggers fire."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from workfile_celery.sdk import Connector

schedule = Connector(
    "schedule",
    version="1.0.0",
    description="""Runs that start by the clock.

    A deployed schedule fires while `workfile beat` runs. `workfile schedule` lists its next occurrences.
    """,
)

CatchUp = Literal["latest", "all", "none"]


class Tick(TypedDict):
    scheduled_at: datetime


@dataclass(frozen=True)
class Cron:
    """Fires at the times that a cron expression names.

    A time that the clock skips fires once, at the end of the gap. A fixed time that the clock repeats fires
    the first time. An expression whose hour is `*` keeps its pace through both.

    - `cron`: Such as `0 9 * * mon-fri`.
    - `timezone`: An IANA name, such as `Europe/Paris`.
    - `catch_up`: Which of the occurrences that were missed still run.
    """

    cron: str
    timezone: str = "UTC"
    catch_up: CatchUp = "latest"


@dataclass(frozen=True)
class Every:
    """Fires at a fixed interval.

    - `interval`: The time between occurrences.
    - `catch_up`: Which of the occurrences that were missed still run.
    """

    interval: timedelta
    catch_up: CatchUp = "latest"


@dataclass(frozen=True)
class After:
    """Fires once the workflow has had no run in progress for a while, counted at first from its deployment.

    - `interval`: The time from the end of one run to the start of the next.
    """

    interval: timedelta


def _check(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    # Only a workflow that has a schedule pays for importing croniter.
    from workfile_triggers.schedule import clock, cron, occurrences

    readers: dict[str, Callable[[Any], object]] = {
        "cron": cron.parse_cron,
        "timezone": clock.find_zone,
        "interval": occurrences.interval_ms,
    }
    for name in filter(literals.__contains__, readers):
        try:
            readers[name](literals[name])
        except ValueError as error:
            yield name, str(error)


schedule.trigger("after", kind="schedule", config=After, payload=Tick, binding="tick", check=_check)
schedule.trigger("cron", kind="schedule", config=Cron, payload=Tick, binding="tick", check=_check)
schedule.trigger("every", kind="schedule", config=Every, payload=Tick, binding="tick", check=_check)
