"""Semantic versions."""

import re
from typing import Final

SEMANTIC: Final = re.compile(
    r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})(?:-([\w.-]{1,200}))?(?:\+[\w.-]+)?", re.ASCII
)


def precedence(version: str) -> tuple[list[int], bool, list[tuple[bool, int, str]]]:
    """A key that sorts versions, the latest last."""
    found = SEMANTIC.fullmatch(version)
    if found is None:
        return [], False, []
    early = found[4].split(".") if found[4] else []
    parts = [(False, int(part), "") if part.isdecimal() else (True, 0, part) for part in early]
    return [int(number) for number in found.groups()[:3]], not early, parts
