"""The warning for a cron expression that sets both day fields, which cron and Celery read differently."""

import re
from typing import Final, NamedTuple

CODE: Final = "warning.cron_days"
# Before the day of week, these say whether a day must match both fields or either.
BOTH, EITHER = "&", "|"
ANY_DAY: Final = ("*", "*/1", "?")
_WEEKS: Final = ("1-7", "8-14", "15-21", "22-28", "29-31")


class Doubt(NamedTuple):
    message: str
    help: str


def fields_of(expression: str) -> list[str]:
    return re.sub(" ?, ?", ",", " ".join(expression.split())).split()


def doubt_about(expression: str) -> Doubt | None:
    """Return the warning that a valid expression deserves, if it does not say which reading it means."""
    fields = fields_of(expression)
    if len(fields) < 5 or fields[2] in ANY_DAY or fields[4] in ANY_DAY or fields[4][0] in (BOTH, EITHER):
        return None
    day, weekday = fields[2], fields[4]

    def spelt(day: str, weekday: str) -> str:
        return " ".join([*fields[:2], day, fields[3], weekday, *fields[5:]])

    is_nth_weekday = day in _WEEKS and weekday.isalnum()
    both = spelt("*", f"{weekday}#{_WEEKS.index(day) + 1}") if is_nth_weekday else spelt(day, BOTH + weekday)
    return Doubt(
        f"This fires on a day that matches either `{day}` or `{weekday}`, "
        "where Celery's crontab needs both to match.",
        f"Write `{both}` for both, or `{spelt(day, EITHER + weekday)}` for either.",
    )
