"""Regular expressions, on RE2 so that matching time is linear in the text."""

import functools
from typing import Any

import re2


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    """Raises `ValueError` with RE2's reason."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None
