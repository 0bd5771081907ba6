"""Finding test files, checking them and running them."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from workfile_celery.errors import WorkfileError
from workfile_celery.formats import files
from workfile_celery.formats.callees import PLAN_GROWTH, suggest_file
from workfile_celery.formats.diagnostics import RESOLUTION, SYNTAX, Abandoned, Diagnostic, Report, Reporter
from workfile_celery.formats.tree import Node
from workfile_celery.formats.workfile.reader import Reader
from workfile_celery.formats.yaml import check_data, load_tree
from workfile_celery.plan.limits import Limits
from workfile_celery.project import Project, load_project
from workfile_celery.project.catalog import definition_files
from workfile_celery.project.project import project_root
from workfile_celery.project.workflow_files import check_file
from workfile_celery.testing.cases import Case
from workfile_celery.testing.outline import Place, Written
from workfile_celery.testing.playing import Played, play
from workfile_celery.testing.reading import FILE_KEYS, CaseReader
from workfile_celery.testing.subject import Subject


@dataclass(frozen=True)
class Verdict:
    """Of one test. `trace` tells what happened, a line for each thing."""

    name: str
    line: int
    seconds: float
    failures: tuple[Diagnostic, ...]
    trace: tuple[str, ...]
    reached: frozenset[Place]


@dataclass
class Suite:
    """One test file. It has cases only if its report is valid."""

    report: Report
    source: str = ""
    root: Node | None = None
    workflow: Path | None = None
    subject: Subject | None = None
    cases: list[Case] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def run(self, case: Case) -> Verdict:
        assert self.subject is not None
        began = time.perf_counter()
        played = play(self.subject, case)
        reporter = Reporter(self.report.file, self.source)
        reporter.root = self.root
        verdict = Verdict(
            case.name,
            self.source.count("\n", 0, case.node.start) + 1,
            time.perf_counter() - began,
            failures_of(played, case, reporter),
            played.record.lines(case.start_ms),
            frozenset(played.record.reached),
        )
        self.verdicts.append(verdict)
        return verdict


def failures_of(played: Played, case: Case, reporter: Reporter) -> tuple[Diagnostic, ...]:
    for failure in played.failures:
        reporter.add(failure.code, failure.node or case.node, failure.message, failure.help)
    return reporter.diagnostics()


def find_tests(paths: Sequence[Path]) -> list[Path]:
    """A path is a test file, a folder to search, or a workflow whose tests are beside it."""
    found: dict[str, Path] = {}
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path's can raise.)
            tests = [file for file in definition_files(path, nested_projects=True) if files.is_test(file)]
            missing = f"There is no test file, such as NAME.test.yaml, in {files.display(path.resolve())}."
        elif files.is_test(path):
            tests, missing = [path], ""
        elif os.path.lexists(path):
            beside = sorted(filter(files.is_test, path.parent.iterdir()))
            tests = [test for test in beside if default_workflow(test) == path.parent / path.name]
            missing = _no_tests(path)
        else:
            tests, missing = [], f"{files.display(path)}: there is no such file or folder."
        if not tests:
            raise WorkfileError("test.not_found", missing)
        for test in tests:
            found.setdefault(files.identity(test), test)
    return list(found.values())


def _no_tests(path: Path) -> str:
    stem = files.stem_of(path)
    message = f"{files.display(path)} has no tests. Write them in {stem}.test.yaml."
    tested = re.sub(r"^tests?[_-]|[._-]tests?$", "", stem)
    return message if tested == stem else f"{message} If it is itself a test, name it {tested}.test.yaml."


def default_workflow(test: Path) -> Path | None:
    """`orders.test.yaml` and `orders.refunds.test.yaml` both test `orders.yaml`."""
    try:
        beside = [p for p in sorted(test.parent.iterdir()) if files.is_definition(p) and not files.is_test(p)]
    except OSError:
        return None
    named = [path for path in beside if files.stem_of(test).startswith(f"{files.stem_of(path)}.")]
    return max(named, key=lambda path: (len(files.stem_of(path)), path.suffix != ".json"), default=None)


def project_for(path: Path) -> Project:
    """That of the file, so that one command can test several projects. Without one, the current one."""
    return load_project(project_root(Path(files.identity(path)).parent))


def load_suite(path: Path, *, download: bool = True) -> Suite:
    """Bad input never raises. Without `download`, what a workflow has at a URL is left out."""
    reporter = Reporter(files.display(path))
    try:
        return _load(path, reporter, download)
    except Abandoned:
        pass
    except WorkfileError as refusal:
        reporter.add_unseen(RESOLUTION, refusal.message)
    return Suite(reporter.report())


def _load(path: Path, reporter: Reporter, download: bool) -> Suite:
    project = project_for(path)
    root = _parse(path, reporter, project.limits)
    reader = Reader(reporter)
    members = reader.fields(root, "a test file", FILE_KEYS, ("tests",), extensions=True)
    workflow = _workflow(path, members.get("workflow"), reader)
    compiled = check_file(project, workflow, download=download)
    if compiled.plan is None:
        reporter.include(found for found in compiled.diagnostics if not found.is_warning)
        raise Abandoned
    subject = Subject(project, compiled.plan)
    cases = CaseReader(reporter, subject.outline).tests(members)
    if reporter.faults:
        raise Abandoned
    return Suite(reporter.report(), reporter.source, root, workflow, subject, cases)


def _parse(path: Path, reporter: Reporter, limits: Limits) -> Node:
    # Mocks hold results, which can be larger than any workflow.
    roomy = Limits(
        limits.definition_bytes * PLAN_GROWTH, definition_nodes=limits.definition_nodes * PLAN_GROWTH
    )
    try:
        data = files.read_bounded(path, roomy.definition_bytes)
    except files.Unreadable as reason:
        reporter.add_unseen(RESOLUTION, f"The file cannot be read: {reason}.")
        raise Abandoned from None
    if len(data) > roomy.definition_bytes:
        reporter.add_unseen(SYNTAX, f"The file is larger than {roomy.definition_bytes} bytes.")
        raise Abandoned
    files.read_source(data, reporter)
    root = load_tree(reporter, roomy)
    check_data(root, reporter)
    if reporter.faults:
        raise Abandoned
    return root


def _workflow(test: Path, node: Node | None, reader: Reader) -> Path:
    if node is None:
        if found := default_workflow(test):
            return found
        expected = files.stem_of(test).partition(".")[0]
        message = f"There is no {expected}.yaml beside this file. Name the file to test with `workflow:`."
        reader.reporter.add_unseen(RESOLUTION, message)
    elif name := reader.text(node, "`workflow`"):
        if os.path.lexists(found := test.parent / name):
            return found
        reader.reporter.add(
            RESOLUTION, node, "There is no such file, relative to this one.", suggest_file(found)
        )
    raise Abandoned


@dataclass(frozen=True)
class Coverage:
    workflow: str
    steps: int
    unreached: list[str]


def _label(step: Written) -> str:
    """A task that a front end has wrapped in its own name is named once."""
    return ".".join(part for part, _ in groupby(step.name.split(".")))


def coverage(suites: Iterable[Suite]) -> Iterator[Coverage]:
    """For each workflow that was tested. A callee's step also counts if a caller's test reached it."""
    ran = [suite for suite in suites if suite.verdicts]
    reached = {place for suite in ran for verdict in suite.verdicts for place in verdict.reached}
    for suite in {files.identity(suite.workflow): suite for suite in ran if suite.workflow}.values():
        assert suite.subject and suite.workflow
        steps = [step for step in suite.subject.outline.steps if step.counts]
        unreached = [_label(step) for step in steps if step.place not in reached]
        yield Coverage(files.display(suite.workflow), len(steps), unreached)
