"""Exact decimal numbers: their bounds, their spelling, and the arithmetic context that cannot round.

Functions raise `ValueError` with a message that does not repeat the number, which may be sensitive.
"""

import decimal
import re
from decimal import Decimal
from typing import Final

# Before and after the point together.
MAX_DIGITS: Final = 1_000
TOO_LONG: Final = f"a decimal has at most {MAX_DIGITS:,} digits"

# Room for any sum or product of two decimals. A thread's own context belongs to the project's code.
EXACT: Final = decimal.Context(
    prec=2 * MAX_DIGITS + 2,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999_999,
    Emax=999_999,
    clamp=0,
    traps=[decimal.Inexact, decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)

_DECIMAL: Final = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?(?P<exponent>[0-9]++))?")


def parse_decimal(text: str) -> Decimal:
    if len(text) > 2 * MAX_DIGITS:
        raise ValueError(TOO_LONG)
    match = _DECIMAL.fullmatch(text)
    if match is None:
        raise ValueError("a decimal is like 1234.50, with a point and no separators, spaces or currency")
    if len((match["exponent"] or "").lstrip("0")) > 4:
        raise ValueError(TOO_LONG)
    return Decimal(text)


def format_decimal(number: Decimal) -> str:
    """Write it with all of its places, and with no exponent and no sign on a zero."""
    if not number.is_finite():
        raise ValueError("a decimal cannot be NaN or infinite")
    if abs(number.adjusted()) > MAX_DIGITS:
        raise ValueError(TOO_LONG)
    text = Decimal.__format__(number if number else number.copy_abs(), "f")
    if len(text) - ("." in text) - (text[0] == "-") > MAX_DIGITS:
        raise ValueError(TOO_LONG)
    return text
