"""Splitting a string into plain text and `{{ }}` tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from workfile_celery.expressions.syntax import Malformed

MAX_TAGS: Final = 10_000

_BRACE_OR_STRING: Final = re.compile(r"""[{}]|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|['"]""", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Tag:
    """`start` and `end` include the braces."""

    source: str
    start: int
    end: int


def split_tags(text: str) -> Iterator[str | Tag]:
    """Raises `Malformed` at a `{{` that is never closed, or is one too many."""
    at = count = 0
    is_balanced = True
    while (start := text.find("{{", at)) >= 0:
        if (count := count + 1) > MAX_TAGS:
            raise Malformed(f"The text has more than {MAX_TAGS} `{{{{ }}}}` tags.", start, start + 2)
        if start > at:
            yield text[at:start]
        # After one tag that runs off the end, stop searching to the end for each of the others.
        closing = _closing(text, start + 2) if is_balanced else None
        if closing is None:
            # A quote or brace is left open, which the parser can explain better.
            is_balanced, closing = False, text.find("}}", start + 2)
        if closing < 0:
            raise Malformed(
                "This `{{` has no `}}`.", start, start + 2, "For the text itself, write {{ '{{' }}."
            )
        at = closing + 2
        yield Tag(text[start + 2 : closing], start, at)
    if at < len(text):
        yield text[at:]


def _closing(text: str, start: int) -> int | None:
    """Where the first `}}` outside any string or map literal is."""
    depth = 0
    for match in _BRACE_OR_STRING.finditer(text, start):
        if match[0] == "{":
            depth += 1
        elif match[0] == "}":
            if depth == 0 and text.startswith("}}", match.start()):
                return match.start()
            depth = max(0, depth - 1)
        elif len(match[0]) == 1:
            break
    return None
