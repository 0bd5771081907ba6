"""Existing Celery tasks whose apps are not set up to run them, for `doctor` and `validate`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workfile_celery.doctor.redis_checks import Finding
from workfile_celery.formats import files
from workfile_celery.formats.diagnostics import Report, Reporter
from workfile_celery.project import Project
from workfile_celery.sdk.tasks import ExistingTask


def check_tasks(project: Project) -> Iterator[Finding]:
    from workfile_celery.worker.existing_tasks.backends import problem

    problems = {
        action.manifest.name: problem(action.function)
        for connector in project.connectors()
        for action in connector.actions.values()
        if isinstance(action.function, ExistingTask)
    }
    for name in filter(problems.get, problems):
        yield Finding("tasks", "fault", f"Steps that use {name} fail. {problems[name]}")
    if problems and not any(problems.values()):
        yield Finding(
            "tasks", "ok", f"Existing Celery tasks whose apps are set up for them: {len(problems)}."
        )


def with_task_faults(project: Project, path: Path, report: Report) -> Report:
    """Return a workflow's report with a fault for each task whose result could not be had.

    The compiler leaves these out, so that a workflow can be tested under settings that have no backend.
    """
    actions = map(project.action, report.plan.actions if report.plan else ())
    tasks = {a.manifest.name: a.function for a in actions if a and isinstance(a.function, ExistingTask)}
    if not tasks:
        return report
    # Only now, because it imports Celery.
    from workfile_celery.worker.existing_tasks.backends import result_problem

    reporter = Reporter(report.file)
    with suppress(files.Unreadable):
        files.read_source(files.read_bounded(path, project.limits.definition_bytes), reporter)
    reporter.include(report.diagnostics)
    for name, existing in tasks.items():
        if not (problem := result_problem(existing)):
            continue
        if use := re.search(rf"^[^#\n]*?\b({re.escape(name)})\b", reporter.source, re.MULTILINE):
            reporter.add_at("task.backend", *use.span(1), problem)
        else:
            reporter.add_unseen("task.backend", problem)
    return reporter.report(report.plan)
