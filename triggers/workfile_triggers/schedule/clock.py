"""Finding a schedule's time zone by its name."""

import functools
from importlib import resources
from zoneinfo import ZoneInfo

from workfile_celery.plan.spelling import nearest


@functools.cache
def _zone_names() -> frozenset[str]:
    # The system's own folder also holds names, such as localtime, that differ between machines.
    return frozenset(resources.files("tzdata").joinpath("zones").read_text().split()) - {"Factory"}


def find_zone(name: str) -> ZoneInfo:
    if name in _zone_names():
        return ZoneInfo(name)
    spellings = {s.lower(): zone for zone in sorted(_zone_names()) for s in (zone, zone.rpartition("/")[2])}
    spellings["utc"] = "UTC"
    meant = nearest(name.replace(" ", "_"), spellings, cutoff=0.8, most=len(spellings))
    hint = f"Did you mean {spellings[meant]}?" if meant else "Use an IANA name, such as Europe/Paris."
    raise ValueError(f"There is no time zone {name!r}. {hint}")
