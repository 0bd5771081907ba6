"""`workfile test`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, json_lines, names_a_file, open_session, origin_of
from workfile_celery.cli.output import FAILED, REFUSED, print_json, safe, say, wants_colour
from workfile_celery.errors import WorkfileError

if TYPE_CHECKING:
    from workfile_celery.testing.suite import Coverage, Suite


def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            readable=False,
            help="Test files, workflows or folders. By default, this folder.",
        ),
    ] = None,
    keyword: Annotated[
        str, typer.Option("--keyword", "-k", metavar="TEXT", help="Only the tests with this in their name.")
    ] = "",
    trace: Annotated[
        bool, typer.Option("--trace", help="Tell what happened in tests that pass, too.")
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Write JUnit XML.")
    ] = None,
    fail_unreached: Annotated[
        bool, typer.Option("--fail-unreached", help="Fail if there is a step that no test reached.")
    ] = False,
    from_run: Annotated[
        str | None,
        typer.Option(
            metavar="RUN", help="Write a run, or its exported history, as a test beside its workflow."
        ),
    ] = None,
    json: JsonFlag = False,
) -> int:
    """Run the tests in NAME.test.yaml files, with mocked actions and a virtual clock. It needs no Redis.

    Example: workfile test orders.yaml --junit report.xml
    """
    from workfile_celery.testing import reports
    from workfile_celery.testing.suite import coverage, find_tests, load_suite

    began = time.perf_counter()
    found = [_record(from_run, paths or [])] if from_run is not None else find_tests(paths or [Path()])
    suites = []
    for path in found:
        suites.append(suite := load_suite(path))
        for case in suite.cases:
            if keyword.casefold() in case.name.casefold():
                suite.run(case)
        if not json:
            _print_suite(suite, trace=trace)
    verdicts = [verdict for suite in suites for verdict in suite.verdicts]
    invalid = sum(suite.subject is None for suite in suites)
    if not (verdicts or invalid):
        raise WorkfileError("test.not_found", f"No test has {keyword} in its name.")
    covered = list(coverage(suites))
    if json:
        print_json(reports.as_data(suites, covered))
    elif fail_unreached or not (keyword or from_run):
        _print_coverage(covered)
    if junit:
        _write(junit, reports.as_junit(suites))
    failed = sum(bool(verdict.failures) for verdict in verdicts)
    counts = {"passed": len(verdicts) - failed, "failed": failed, "invalid": invalid}
    sys.stdout.flush()
    totals = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    say(f"{totals} in {time.perf_counter() - began:.2f}s")
    if invalid:
        return REFUSED
    return FAILED if failed or (fail_unreached and any(each.unreached for each in covered)) else 0


def _record(run: str, paths: list[Path]) -> Path:
    from workfile_celery.client.replays import LARGEST_HISTORY_BYTES, check_coherent
    from workfile_celery.runtime import views
    from workfile_celery.runtime.history import History, turns_from_lines
    from workfile_celery.testing.from_run import write_test

    if len(paths) > 1:
        raise WorkfileError("usage", "With --from-run, the only PATH is the file of the run's workflow.")
    with open_session() as session:
        if run == "-" or names_a_file(run):
            turns = turns_from_lines(json_lines(run, LARGEST_HISTORY_BYTES), origin_of(run))
            check_coherent(turns)
        else:
            views.summary(session.store, run)
            turns = [turn for turn, _ in History(session.store, run).read()]
        path = write_test(session.project, turns, paths[0] if paths else None)
    say(f"Wrote {path}. It holds the run's real data, except sensitive values: read it before you commit it.")
    return path


def _print_suite(suite: "Suite", *, trace: bool) -> None:
    from workfile_celery.formats.rendering import render_text
    from workfile_celery.testing import reports

    colour = wants_colour(sys.stdout)
    if suite.report.diagnostics:
        print(render_text(suite.report, colour=colour))
    if suite.verdicts:
        print(safe(suite.report.file))
    for verdict in suite.verdicts:
        word, style = ("FAIL", "1;31") if verdict.failures else ("ok  ", "32")
        print(f"  \x1b[{style}m{word}\x1b[0m" if colour else f"  {word}", safe(verdict.name))
        if verdict.failures:
            print("\n" + reports.failure_text(verdict.failures, verdict.trace, colour=colour))
        elif trace:
            print(reports.trace_text(verdict.trace))


def _print_coverage(covered: "list[Coverage]") -> None:
    for each in covered:
        reached = f"{each.workflow}: {each.steps - len(each.unreached)} of {each.steps} steps reached."
        print(safe(f"{reached} Not reached: {', '.join(each.unreached)}" if each.unreached else reached))


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise WorkfileError("usage", f"{path} cannot be written: {error.strerror}.") from None
