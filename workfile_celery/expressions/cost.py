"""The budget of one evaluation. Work and memory are charged before they are spent.

A unit is about one character built. The other prices keep a budget of ten million within a few
seconds and a hundred megabytes, and let any value that a step can hold be walked once.
"""

from typing import Final

from workfile_celery.plan.typed import TYPED
from workfile_celery.plan.values import Fault, Secret, Value

NODE: Final = 2
ITEM: Final = 8
VISIT: Final = 4
# Parsing a time, and the like: far slower than a node.
CONVERSION: Final = 24
CHARACTERS_SCANNED_PER_UNIT: Final = 16


class Meter:
    __slots__ = ("limit", "spent")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.spent = 0

    def charge(self, units: int) -> None:
        self.spent += units
        if self.spent > self.limit:
            raise Fault(f"The expression costs more than {self.limit} units (limits.expression_cost).")

    def scan(self, text: str) -> None:
        self.charge(len(text) // CHARACTERS_SCANNED_PER_UNIT)

    def walk(self, value: Value) -> None:
        """Pay for copying or writing all of `value`. A part that is shared is paid for at each use."""
        pending = [value]
        while pending:
            part = pending.pop()
            kind = type(part)
            if kind is str or kind in TYPED:
                self.spent += len(part)
            elif kind is list:
                self.charge(VISIT * len(part))
                pending += part
            elif kind is dict:
                self.charge(VISIT * len(part) + sum(map(len, part)))
                pending += part.values()
            elif kind is int:
                self.spent += part.bit_length() // 4
            elif kind is Secret:
                pending.append(part.value)
        self.charge(0)
