"""Reports for people, for programs and for GitHub."""

import unicodedata
from collections.abc import Iterable

from workfile_celery.formats.diagnostics import Diagnostic, Report
from workfile_celery.plan.values import Value

_BOLD, _RED, _YELLOW, _BLUE, _CYAN = "1", "1;31", "1;33", "1;34", "1;36"
# How much of a long line to show on each side of the fault's start.
_CONTEXT_BEFORE, _CONTEXT_AFTER = 80, 120


def render_text(report: Report, *, colour: bool = False) -> str:
    """Each diagnostic with its source line underlined. Empty if there are none."""
    return "\n".join(render_diagnostic(diagnostic, colour=colour) for diagnostic in report.diagnostics)


def render_diagnostic(diagnostic: Diagnostic, *, colour: bool = False) -> str:
    def paint(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour else text

    accent = _YELLOW if diagnostic.is_warning else _RED
    place = paint(f"{printable(diagnostic.file)}:{diagnostic.line}:{diagnostic.column}:", _BOLD)
    lines = [f"{place} {paint(diagnostic.code, accent)} {printable(diagnostic.message)}"]
    margin = " " * len(str(diagnostic.line))
    if diagnostic.source_line.strip():
        before, marked, after = _excerpt(diagnostic)
        bar = paint(f"{margin} |", _BLUE)
        lines += [
            bar,
            f"{paint(f'{diagnostic.line} |', _BLUE)} {before}{marked}{after}".rstrip(),
            f"{bar} {' ' * _width(before)}{paint('^' * max(1, _width(marked)), accent)}",
        ]
    if diagnostic.help:
        lines.append(f"{margin} {paint('= help:', _CYAN)} {printable(diagnostic.help)}")
    return "\n".join(lines) + "\n"


def render_json(reports: Iterable[Report]) -> list[dict[str, Value]]:
    """Plain data, ready to encode. A diagnostic's own `file` differs for a callee or a template file."""
    fields = ("code", "message", "file", "line", "column", "end_column", "pointer", "help")
    return [
        {
            "file": report.file,
            "verdict": report.verdict,
            "diagnostics": [{name: getattr(found, name) for name in fields} for found in report.diagnostics],
        }
        for report in reports
    ]


def render_github(report: Report) -> str:
    """GitHub Actions workflow commands, one line for each diagnostic."""
    return "".join(map(_annotation, report.diagnostics))


def printable(text: str) -> str:
    """The text with everything that could move a terminal's cursor or reorder a line spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _annotation(diagnostic: Diagnostic) -> str:
    file = printable(diagnostic.file).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
    parts = [diagnostic.message, *([f"help: {diagnostic.help}"] if diagnostic.help else [])]
    message = "%0A".join(printable(part).replace("%", "%25") for part in parts)
    level = "warning" if diagnostic.is_warning else "error"
    place = f"file={file},line={diagnostic.line},col={diagnostic.column},endColumn={diagnostic.end_column}"
    return f"::{level} title={diagnostic.code},{place}::{message}\n"


def _excerpt(diagnostic: Diagnostic) -> tuple[str, str, str]:
    line, start = diagnostic.source_line, diagnostic.column - 1
    first, last = max(0, start - _CONTEXT_BEFORE), start + _CONTEXT_AFTER
    end = min(max(start, diagnostic.end_column - 1), last)
    before = ("..." if first else "") + line[first:start]
    after = line[end:last] + ("..." if len(line) > last else "")
    return _shown(before), _shown(line[start:end]), _shown(after)


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )
