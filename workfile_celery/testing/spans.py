"""Lengths of time, as a test file writes them."""

from typing import Final

_UNITS_MS: Final = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}


def span_text(span_ms: int) -> str:
    """As a person writes a duration."""
    rest, text = abs(span_ms), ""
    for unit, size in _UNITS_MS.items():
        count, rest = divmod(rest, size)
        text += f"{count}{unit}" if count else ""
    return "-" * (span_ms < 0) + (text or "0s")
