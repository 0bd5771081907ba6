"""What a run's labels may be called and may hold. Every value is text, spelt one way."""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Final, TypeAlias

# A label has several values where a batch, or a list in `x-labels`, gives them.
Labels: TypeAlias = dict[str, str | list[str]]

# Among the names in `x-labels`, it stands for the labels that a run gets by default.
DEFAULTS: Final = "*"
QUEUE_KEY: Final = "queue_key"
LONGEST_NAME: Final = 64
LONGEST_VALUE: Final = 200
MOST_DECLARED: Final = 32
# Of all the labels that a run has of its own.
MOST_VALUES: Final = 200

_UUID: Final = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def is_name(text: str) -> bool:
    fits = 0 < len(text) <= LONGEST_NAME and text.isprintable()
    return fits and text == text.strip() and "=" not in text and text != DEFAULTS


def spelt(text: str) -> str | None:
    """Return the text as a label holds it, or None if no label can."""
    text = text.strip()
    if not (0 < len(text) <= LONGEST_VALUE and text.isprintable()):
        return None
    if len(text) == 36 and _UUID.fullmatch(text):
        return text.lower()
    return text if text.isascii() else unicodedata.normalize("NFC", text)[:LONGEST_VALUE]


def spelt_number(number: float) -> str:
    """Return a number or a bool as a label holds it."""
    return json.dumps(int(number) if isinstance(number, float) and number.is_integer() else number)


def pairs(labels: Mapping[str, str | list[str]]) -> Iterator[tuple[str, str]]:
    """Yield each name with each of its values."""
    for name, held in labels.items():
        for value in [held] if isinstance(held, str) else held:
            yield name, value


def in_brief(labels: Labels, width: int | None = None) -> str:
    """Return the labels as `NAME=VALUE` words: the first, as many more as fit, and a count of the rest."""
    words = [f"{name}={value!r}" if " " in value else f"{name}={value}" for name, value in pairs(labels)]
    ends = itertools.accumulate(len(word) + 1 for word in words)
    shown = len(words) if width is None else max(1, sum(end <= width for end in ends))
    return " ".join(words[:shown] + [f"(+{len(words) - shown})"] * (shown < len(words)))
