"""Dates and timestamps in CSV cells, in any spelling that can mean only one day."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], *["sept"] * (number == 9))
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAMED_MONTH = r"[ ./-]*(?P<month>[a-z]{3,9})[ ,./-]*"
_SPELLINGS = [
    re.compile(_WEEKDAY + pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})[./\u5e74-] ?(?P<month>\d\d?)[./\u6708-] ?(?P<day>\d\d?)[.\u65e5]?",
        rf"(?P<year>\d{{4}}){_NAMED_MONTH}{_DAY}",
        rf"{_DAY}(?: of)?{_NAMED_MONTH}(?P<year>\d{{4}})",
        rf"{_NAMED_MONTH}{_DAY}[ ,./-]+(?P<year>\d{{4}})",
    )
]
_EITHER_ORDER = re.compile(
    _WEEKDAY + r"(?P<first>\d\d?)(?P<mark>[ ./-]) ?(?P<second>\d\d?)(?P=mark) ?(?P<year>\d{4})\.?", re.ASCII
)
_SHORT_YEAR = re.compile(r"(\d\d?[ ./-]+(\d\d?|[a-z]{3,9})|[a-z]{3,9} \d\d?)[ ,./-]+\d\d")
_WITH_TIME = re.compile(
    r"(?P<date>.+?)(?:t|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_LONGEST = 100


class DateColumn:
    """Reads one column's cells. Its methods raise `ValueError` with the end of a sentence about the cell.

    `01/02/2026` has the order of the column's other dates with that separator, if they show one order.
    """

    def __init__(self, date_format: str | None) -> None:
        self._format = date_format
        self._day_is_first: dict[str, set[bool]] = defaultdict(set)

    def see(self, text: str) -> None:
        """Note the order that a cell shows. All are seen before the first is read."""
        if not text[:4].isdigit() and (found := _EITHER_ORDER.fullmatch(_split(text)[0])):
            readings = _both_orders(found)
            if len(readings) == 1:
                self._day_is_first[found["mark"]].update(readings)

    def read_date(self, text: str) -> date:
        if self._format:
            return _formatted(text, self._format).date()
        day, clock = _split(text)
        read = self._day(day)
        if clock and (clock.tzinfo or clock != time()):
            raise ValueError("has a time of day. To drop it, set `date_format`.")
        return read

    def read_timestamp(self, text: str) -> datetime:
        with suppress(OverflowError):
            with suppress(ValueError):
                if (moment := datetime.fromisoformat(text)).tzinfo:
                    return moment.astimezone(UTC)
            if self._format and "%z" in self._format:
                return _formatted(text, self._format).astimezone(UTC)
            day, clock = _split(text)
            if clock and clock.tzinfo:
                read = _formatted(day, self._format).date() if self._format else self._day(day)
                return datetime.combine(read, clock).astimezone(UTC)
        raise ValueError("is not a timestamp with an offset, such as 2026-01-31T09:00:00Z.")

    def read_moment(self, text: str) -> datetime:
        """Return a timestamp if the cell has an offset, and otherwise its time without a zone."""
        with suppress(ValueError):
            if not self._format and (moment := datetime.fromisoformat(text)).tzinfo is None:
                return moment
        day, clock = _split(text)
        if (clock and clock.tzinfo) or "%z" in (self._format or ""):
            return self.read_timestamp(text)
        if self._format and re.search("%[HIX]", self._format):
            return _formatted(text, self._format)
        read = _formatted(day, self._format).date() if self._format else self._day(day)
        return datetime.combine(read, clock or time())

    def _day(self, text: str) -> date:
        with suppress(ValueError):
            return date.fromisoformat(text.upper())
        if found := _EITHER_ORDER.fullmatch(text):
            return self._in_order(found)
        for spelling in _SPELLINGS:
            if found := spelling.fullmatch(text):
                month = _MONTH_NUMBERS.get(found["month"], found["month"])
                with suppress(ValueError):
                    return date(int(found["year"]), int(month), int(found["day"]))
        if _SHORT_YEAR.fullmatch(text):
            raise ValueError('has no year of four digits. Set `date_format`, as in "%d/%m/%y".')
        raise ValueError('is not a date such as 2026-01-31. Set `date_format`, as in "%d/%m/%Y".')

    def _in_order(self, found: re.Match[str]) -> date:
        readings, shown = _both_orders(found), self._day_is_first[found["mark"]]
        if not readings:
            raise ValueError("is not a day of the calendar.")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if len(shown) == 1:
            return readings[True in shown]
        if shown:
            raise ValueError("is among dates that put the day first and others that put the month first.")
        day_first, month_first = (order.replace("/", found["mark"]) for order in ("%d/%m/%Y", "%m/%d/%Y"))
        raise ValueError(
            f'could have the day or the month first. Set `date_format` to "{day_first}" or "{month_first}".'
        )


def _both_orders(found: re.Match[str]) -> dict[bool, date]:
    """Return the days that it could be, by whether the day comes first."""
    year, first, second = (int(found[part]) for part in ("year", "first", "second"))
    readings = {}
    for day_is_first, month, day in ((True, second, first), (False, first, second)):
        with suppress(ValueError):
            readings[day_is_first] = date(year, month, day)
    return readings


def _split(text: str) -> tuple[str, time | None]:
    """Return the cell's date, in lower case and with single spaces, and the time after it if there is one."""
    tidy = " ".join(text.lower().split()) if len(text) < _LONGEST else ""
    if found := _WITH_TIME.fullmatch(tidy):
        hour, zone = int(found["hour"]), found["zone"] or ""
        if found["half"] and hour <= 12:
            hour = hour % 12 + 12 * (found["half"] == "pm")
        with suppress(ValueError):
            return found["date"], time.fromisoformat(
                f"{hour:02}{found['rest']}{'Z' if zone.isalpha() else zone}"
            )
    return tidy, None


def _formatted(text: str, date_format: str) -> datetime:
    try:
        return datetime.strptime(text, date_format)  # noqa: DTZ007  It has a zone if the format does.
    except (ValueError, re.error):
        raise ValueError("does not fit `date_format`.") from None
