"""The results of tests, for people, for programs and as JUnit XML."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Final
from xml.etree import ElementTree

from workfile_celery.formats.diagnostics import Diagnostic, Report
from workfile_celery.formats.rendering import printable, render_diagnostic, render_json, render_text
from workfile_celery.plan.values import Value
from workfile_celery.testing.record import Raised, Record
from workfile_celery.testing.suite import Coverage, Suite, Verdict

_TRACE_LINES: Final = 40
_TRACEBACKS: Final = 5


def failure_text(failures: Iterable[Diagnostic], trace: Sequence[str], *, colour: bool = False) -> str:
    shown = "\n".join(render_diagnostic(failure, colour=colour) for failure in failures)
    return shown + ("What happened:\n" + trace_text(_ending(trace)) if trace else "")


def told(faults: Iterable[Diagnostic]) -> str:
    """Return the faults of a test in Python, which has no text to point into."""
    return "\n".join(f"{fault.message} {fault.help or ''}".rstrip() for fault in faults)


def story_text(title: str, record: Record, start_ms: int) -> str:
    """Return the end of a run's trace, and the tracebacks of the last few steps that raised."""
    last = list({raised.path: raised for raised in record.raised}.values())[-_TRACEBACKS:]
    return "\n".join(
        [f"{printable(title)}:\n{trace_text(_ending(record.lines(start_ms)))}", *map(Raised.text, last)]
    )


def _ending(trace: Sequence[str]) -> Sequence[str]:
    if len(trace) <= _TRACE_LINES:
        return trace
    return [f"{'':>10}  ({len(trace) - _TRACE_LINES} earlier lines)", *trace[-_TRACE_LINES:]]


def trace_text(trace: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in trace)


def as_data(suites: Sequence[Suite], covered: Iterable[Coverage]) -> dict[str, Value]:
    def test(suite: Suite, verdict: Verdict) -> dict[str, Value]:
        (failed,) = render_json([Report(suite.report.file, "valid", verdict.failures)])
        return {
            "file": suite.report.file,
            "name": verdict.name,
            "line": verdict.line,
            "passed": not verdict.failures,
            "failures": failed["diagnostics"],
        }

    return {
        "tests": [test(suite, verdict) for suite in suites for verdict in suite.verdicts],
        "invalid": render_json(suite.report for suite in suites if suite.subject is None),
        "coverage": [asdict(each) for each in covered],
    }


def as_junit(suites: Sequence[Suite]) -> bytes:
    """`printable` also keeps out the characters that XML cannot hold."""
    root = ElementTree.Element("testsuites", name="workfile")
    for suite in suites:
        file = printable(suite.report.file)
        element = ElementTree.SubElement(root, "testsuite", name=file)
        if suite.subject is None:
            case = ElementTree.SubElement(
                element, "testcase", classname=file, name="(file)", file=file, time="0"
            )
            _add_problem(case, "error", suite.report.diagnostics, render_text(suite.report))
        for verdict in suite.verdicts:
            where = {"classname": file, "file": file, "line": str(verdict.line)}
            case = ElementTree.SubElement(
                element, "testcase", where, name=printable(verdict.name), time=f"{verdict.seconds:.3f}"
            )
            if verdict.failures:
                _add_problem(case, "failure", verdict.failures, failure_text(verdict.failures, verdict.trace))
    for element in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(total, str(len(list(element.iter(tag)))))
        element.set("time", f"{sum(float(case.attrib['time']) for case in element.iter('testcase')):.3f}")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _add_problem(case: ElementTree.Element, tag: str, faults: Sequence[Diagnostic], text: str) -> None:
    first = next(fault for fault in faults if not fault.is_warning)
    ElementTree.SubElement(case, tag, type=first.code, message=printable(first.message)).text = text
