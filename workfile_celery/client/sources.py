"""Workflow files, for the operations that need a valid one."""

from contextlib import nullcontext
from pathlib import Path

from workfile_celery.client.downloading import ProjectDownloader
from workfile_celery.errors import WorkfileError
from workfile_celery.formats import downloads
from workfile_celery.formats.compiler import compile_file
from workfile_celery.formats.diagnostics import Report
from workfile_celery.plan.manifest import Catalog
from workfile_celery.plan.workflow import Plan
from workfile_celery.project import Project


class InvalidWorkflow(WorkfileError):
    """Its code and message are those of the first fault, and `reports` has them all."""

    def __init__(self, reports: list[Report]) -> None:
        faults = [d for report in reports for d in report.diagnostics if not d.is_warning]
        first = faults[0]
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        super().__init__(first.code, f"{first.file}:{first.line}:{first.column}: {first.message}{more}")
        self.reports = reports


def check_file(
    project: Project, path: Path, catalog: Catalog | None = None, *, download: bool = False
) -> Report:
    """Without `download` it uses no network, and a function at a URL is left out of the plan."""
    with downloads.through(ProjectDownloader(project)) if download else nullcontext():
        return compile_file(path, catalog or project.catalog, project.limits)


def plan_of(project: Project, path: Path, catalog: Catalog | None = None) -> Plan:
    report = check_file(project, path, catalog, download=True)
    if report.plan is None:
        raise InvalidWorkflow([report])
    return report.plan
