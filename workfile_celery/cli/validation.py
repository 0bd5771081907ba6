"""The work of `workfile validate`. It does not import typer, so that `main` can call it directly."""

import enum
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from workfile_celery.cli.output import FAILED, print_json, say, wants_colour

if TYPE_CHECKING:
    from workfile_celery.formats.diagnostics import Report
    from workfile_celery.project import Project


class Format(enum.StrEnum):
    text = "text"
    json = "json"
    github = "github"


def validate_files(paths: Iterable[Path], format: Format = Format.text) -> int:
    """Print what is wrong with the files, and return the exit code."""
    from workfile_celery.formats import rendering
    from workfile_celery.project import load_project
    from workfile_celery.project.workflow_files import files_at

    project = load_project()
    for name, problem in project.unread_limits().items():
        if name.startswith("definition_") or name == "call_depth":
            say(f"warning: {problem.message} This check uses the default.")
    reports = [_check(project, file) for path in paths for file in files_at(path, with_tests=True)]
    if format is Format.json:
        print_json(rendering.render_json(reports))
    else:
        for report in reports:
            if format is Format.github:
                print(rendering.render_github(report), end="")
            elif report.diagnostics:
                print(rendering.render_text(report, colour=wants_colour(sys.stdout)))
        sys.stdout.flush()
        for report in reports:
            say(f"{report.file}: {report.verdict}")
    return 0 if all(report.verdict == "valid" for report in reports) else FAILED


def _check(project: "Project", path: Path) -> "Report":
    from workfile_celery.formats.files import is_test
    from workfile_celery.project.workflow_files import check_file

    if is_test(path):
        from workfile_celery.testing.suite import load_suite

        return load_suite(path, download=False).report
    report = check_file(project, path)
    # A project that has not imported Celery has no tasks, and checking them imports Redis's client.
    if "celery" not in sys.modules:
        return report
    from workfile_celery.doctor.tasks import with_task_faults

    return with_task_faults(project, path, report)
