"""Figures beside their targets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        line = f"  {self.name:<62}{self.value:>10,.{0 if self.value >= 100 else 2}f} {self.unit:<8}"
        if self.at_least is not None:
            return f"{line}at least {self.at_least:g}: {_verdict(self.value >= self.at_least)}"
        if self.at_most is not None:
            return f"{line}at most {self.at_most:g}: {_verdict(self.value <= self.at_most)}"
        return line.rstrip()


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
