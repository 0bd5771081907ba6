"""What validation reports, and the collector that gives each fault its place in the source."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias

from workfile_celery.formats import tree
from workfile_celery.formats.tree import Node, Scalar
from workfile_celery.plan.workflow import Plan

Verdict: TypeAlias = Literal["valid", "invalid", "unsupported"]

SYNTAX: Final = "document.syntax"
STRUCTURE: Final = "document.structure"
REFERENCE: Final = "document.reference"
TYPE: Final = "document.type"
RESOLUTION: Final = "document.resolution"
UNSUPPORTED_FORMAT: Final = "unsupported.format"
UNSUPPORTED_FEATURE: Final = "unsupported.feature"
CONNECTION: Final = "deployment.connection"

# Suggestions and positions cost time, and nobody reads further.
MAX_FAULTS: Final = 200
_stops_early: ContextVar[bool] = ContextVar("stops_early", default=True)


@contextmanager
def every_fault() -> Iterator[None]:
    """Within this, checking goes on to the end of a file however many faults it has."""
    token = _stops_early.set(False)
    try:
        yield
    finally:
        _stops_early.reset(token)


@dataclass(frozen=True)
class Diagnostic:
    """Lines and columns count from 1, and `end_column` is just past the fault's last character."""

    code: str
    message: str
    file: str
    line: int = 1
    column: int = 1
    end_column: int = 1
    pointer: str = ""
    help: str | None = None
    source_line: str = field(default="", compare=False, repr=False)

    @property
    def is_warning(self) -> bool:
        return self.code.startswith("warning.")


@dataclass(frozen=True)
class Report:
    """`plan` is set exactly when the verdict is `valid`."""

    file: str
    verdict: Verdict
    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None = None


def _invalidates(code: str) -> bool:
    """The codes of the notification format's catalog have no family."""
    return code.startswith("document.") or "." not in code


def verdict_of(diagnostics: Iterable[Diagnostic]) -> Verdict:
    codes = {diagnostic.code for diagnostic in diagnostics if not diagnostic.is_warning}
    if any(map(_invalidates, codes)):
        return "invalid"
    return "unsupported" if codes else "valid"


def quote(text: str) -> str:
    """An author's text, short enough for a message."""
    return f"`{text}`" if len(text) <= 80 else f"`{text[:77]}...`"


class Abandoned(Exception):
    """Checking cannot go on. The reason has been reported."""


class Reporter:
    """Collects the diagnostics of one file."""

    def __init__(self, file: str, source: str = "") -> None:
        self.file = file
        self.source = source
        self.root: Node | None = None
        # Counts repeats too, so that a caller can tell whether a part of the file had faults.
        self.faults = 0
        self._found: dict[Diagnostic, None] = {}
        self._spans: dict[Scalar, list[tuple[int, int]]] = {}

    def add(self, code: str, node: Node, message: str, help: str | None = None) -> None:
        self.add_at(code, node.start, node.end, message, help, self._pointer(node))

    def add_within(
        self, code: str, scalar: Scalar, start: int, end: int, message: str, help: str | None = None
    ) -> None:
        """`start` and `end` are offsets into the scalar's text."""
        if scalar not in self._spans:
            self._spans[scalar] = tree.visible_spans(self.source, scalar)
        spans = self._spans[scalar]
        first, last = (min(tree.count_visible(scalar.text[:at]), len(spans)) for at in (start, end))
        if first < last:
            start, end = spans[first][0], spans[last - 1][1]
        elif first:
            start = end = spans[first - 1][1]
        else:
            start, end = scalar.start, scalar.end
        self.add_at(code, start, end, message, help, self._pointer(scalar))

    def add_at(
        self, code: str, start: int, end: int, message: str, help: str | None = None, pointer: str = ""
    ) -> None:
        """`start` and `end` are offsets into the source. Only the first line of a span is marked."""
        line = bisect.bisect_right(self._line_starts, start)
        text, line_start = self._lines[line - 1], self._line_starts[line - 1]
        column = start - line_start + 1
        end_column = max(column + 1, min(end - line_start, len(text.rstrip())) + 1)
        self.include([Diagnostic(code, message, self.file, line, column, end_column, pointer, help, text)])

    def add_unseen(self, code: str, message: str, line: int = 1, column: int = 1, pointer: str = "") -> None:
        """A fault with no source line to show."""
        self.include([Diagnostic(code, message, self.file, line, column, column + 1, pointer)])

    def include(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            if diagnostic.is_warning:
                if len(self._found) < MAX_FAULTS:
                    self._found[diagnostic] = None
                continue
            self.faults += 1
            self._found[diagnostic] = None
            if self.faults >= MAX_FAULTS and _invalidates(diagnostic.code) and _stops_early.get():
                message = f"Checking stopped after {self.faults} faults."
                end = len(self._lines) + 1
                self._found[Diagnostic("warning.too_many_faults", message, self.file, end)] = None
                raise Abandoned

    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """In source order, this file's first. A warning gives way to a fault that starts where it does."""
        at_fault = {(d.file, d.line, d.column) for d in self._found if _invalidates(d.code)}
        kept = (d for d in self._found if not d.is_warning or (d.file, d.line, d.column) not in at_fault)
        return tuple(sorted(kept, key=lambda d: (d.file != self.file, d.file, d.line, d.column)))

    def report(self, plan: Plan | None = None) -> Report:
        diagnostics = self.diagnostics()
        verdict = verdict_of(diagnostics)
        return Report(self.file, verdict, diagnostics, plan if verdict == "valid" else None)

    def _pointer(self, node: Node) -> str:
        return self._pointers.get(node, "") if self.root else ""

    @functools.cached_property
    def _pointers(self) -> dict[Node, str]:
        return tree.pointers(self.root) if self.root else {}

    @functools.cached_property
    def _lines(self) -> list[str]:
        return self.source.split("\n")

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self._lines[:-1])]
