"""Timestamps and durations: their accepted spellings and their one canonical form.

Parsers raise `ValueError` with a message that does not repeat the text, which may be sensitive.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:[0-5]\d)", re.ASCII)
_WRITTEN_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?|\d{8}T\d{6}(?:\.\d+)?) ?"
    r"(?:Z|UTC|GMT|([+-]\d\d(?:(?::[0-5]\d){1,2}|(?:[0-5]\d){0,2})))",
    re.ASCII | re.IGNORECASE,
)
_AMOUNT = r"(\d{1,18}(?:\.\d{1,18})?)"
_SHORT_DURATION = re.compile(
    rf"(?=\d)()(?:{_AMOUNT}d)?(?:{_AMOUNT}h)?(?:{_AMOUNT}m)?(?:{_AMOUNT}s)?(?:{_AMOUNT}ms)?", re.ASCII
)
_ISO_DURATION = re.compile(
    rf"P(?=[\dT])(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?=\d)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?",
    re.ASCII,
)
# The groups of both patterns, in order: weeks, days, hours, minutes, seconds, milliseconds.
_UNITS_US = (604_800_000_000, 86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000, 1_000)


def parse_timestamp(text: str) -> datetime:
    if _TIMESTAMP.fullmatch(text):
        try:
            return datetime.fromisoformat(text.upper()).astimezone(UTC)
        except (ValueError, OverflowError):
            pass
    raise ValueError("a timestamp is RFC 3339 with an offset, such as 2026-01-31T09:00:00Z")


def read_written_time(text: str) -> datetime:
    """Read a timestamp, or another spelling of one that strftime gives, such as `%F %R %z`.

    The name of a zone other than UTC is refused: `CST` and `IST` each stand for several offsets.
    """
    if match := _WRITTEN_TIME.fullmatch(text):
        try:
            return datetime.fromisoformat(match[1].upper() + (match[2] or "Z")).astimezone(UTC)
        except (ValueError, OverflowError):
            pass
    raise ValueError("a timestamp is RFC 3339 or close to it, with an offset, such as 2026-01-31 09:00+0100")


def format_timestamp(moment: datetime) -> str:
    text = moment.astimezone(UTC).replace(tzinfo=None).isoformat()
    return (text.rstrip("0") if "." in text else text) + "Z"


def parse_duration(text: str) -> timedelta:
    unsigned = text.removeprefix("-")
    match = _SHORT_DURATION.fullmatch(unsigned) or _ISO_DURATION.fullmatch(unsigned)
    if match is None:
        raise ValueError("a duration is like 250ms, 30s, 1h30m or 7d, or ISO 8601 without years or months")
    amounts = zip(match.groups(), _UNITS_US, strict=False)
    total_us = int(sum(Decimal(amount) * unit for amount, unit in amounts if amount))
    try:
        return timedelta(microseconds=total_us if unsigned == text else -total_us)
    except OverflowError:
        raise ValueError("the duration is too long") from None


def format_duration(span: timedelta) -> str:
    if span < timedelta(0):
        return "-" + format_duration(-span)
    hours, rest = divmod(span.seconds, 3600)
    minutes, whole_seconds = divmod(rest, 60)
    seconds = f"{whole_seconds}.{span.microseconds:06d}".rstrip("0").rstrip(".")
    clock = (f"{hours}H" if hours else "") + (f"{minutes}M" if minutes else "")
    if seconds != "0" or not span:
        clock += f"{seconds}S"
    return "P" + (f"{span.days}D" if span.days else "") + (f"T{clock}" if clock else "")


def to_ms(span: timedelta) -> int:
    """Whole milliseconds, rounded up so that no wait ends early."""
    return -(-span // _MILLISECOND)


def epoch_ms(moment: datetime) -> int:
    return to_ms(moment - EPOCH)


def timestamp_at(at_ms: int) -> str:
    return format_timestamp(EPOCH + at_ms * _MILLISECOND)
