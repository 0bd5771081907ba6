"""Writing a time for people, the same on every machine: no locale, C library or system zone data."""

import functools
import operator
import re
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Final

from workfile_celery.plan.times import EPOCH

_DAYS: Final = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS: Final = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_DIRECTIVE: Final = re.compile(r"%(-?)(:z|.?)", re.DOTALL)
_DIRECTIVES: Final[dict[str, Callable[[datetime], str]]] = {
    "%": lambda _: "%",
    "n": lambda _: "\n",
    "t": lambda _: "\t",
    "a": lambda t: _DAYS[t.weekday()][:3],
    "A": lambda t: _DAYS[t.weekday()],
    "b": lambda t: _MONTHS[t.month - 1][:3],
    "B": lambda t: _MONTHS[t.month - 1],
    "p": lambda t: "AM" if t.hour < 12 else "PM",
    "e": lambda t: f"{t.day:2}",
    "Y": lambda t: f"{t.year:04}",
    "G": lambda t: f"{t.isocalendar().year:04}",
    "s": lambda t: str((t - EPOCH).days * 86_400 + (t - EPOCH).seconds),
    "F": lambda t: write_time(t, "%Y-%m-%d"),
    "T": lambda t: write_time(t, "%H:%M:%S"),
    "R": lambda t: write_time(t, "%H:%M"),
    "D": lambda t: write_time(t, "%m/%d/%y"),
    "x": lambda t: write_time(t, "%m/%d/%y"),
    "X": lambda t: write_time(t, "%H:%M:%S"),
    "c": lambda t: write_time(t, "%a %b %e %H:%M:%S %Y"),
    ":z": lambda t: re.sub(r"(\d\d)(?=\d)", r"\1:", t.strftime("%z")),
    # These are digits or a zone's own abbreviation under any locale.
    **{letter: operator.methodcaller("strftime", f"%{letter}") for letter in "dfHIjmMSuUVwWyzZ"},
}


def write_time(moment: datetime, pattern: str) -> str:
    """Raises `ValueError` for a directive that it does not know."""

    def expand(match: re.Match[str]) -> str:
        unpadded, letter = match.groups()
        if letter not in _DIRECTIVES:
            raise ValueError("the format has an unknown % directive")
        text = _DIRECTIVES[letter](moment)
        return (text.lstrip("0 ") or "0") if unpadded else text

    return _DIRECTIVE.sub(expand, pattern)


@functools.cache
def zone_names() -> frozenset[str]:
    # Imported late, here and below: few workflows name a zone, and `validate` must start quickly.
    from importlib import resources

    return frozenset(resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())


@functools.cache
def find_zone(name: str) -> tzinfo:
    """Raises `ValueError` unless `name` is an IANA time zone."""
    from importlib import resources
    from zoneinfo import ZoneInfo

    if name not in zone_names():
        raise ValueError("the time zone is not an IANA name, such as Europe/Paris")
    with resources.files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)
