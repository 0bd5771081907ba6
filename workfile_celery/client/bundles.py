"""Gathering the files that a workflow reads, to send them to a server that has the connectors."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from workfile_celery.client.definitions import Definition, definition_of
from workfile_celery.errors import WorkfileError
from workfile_celery.formats import diagnostics, files
from workfile_celery.formats.compiler import compile_file
from workfile_celery.formats.diagnostics import Report
from workfile_celery.project import Project
from workfile_celery.project.toml import TomlFile
from workfile_celery.project.workflow_files import InvalidWorkflow

# The server's limits count, and may be higher than those that can be read here.
_HEADROOM: Final = 8


@dataclass(frozen=True)
class Bundle:
    """`report` is of a check without the project's connectors, so most of its faults mean nothing."""

    path: str
    definition: Definition
    report: Report


def bundles_of(project: Project, paths: list[Path]) -> list[Bundle]:
    """Follow each file's calls, templates and functions. No code of the project is imported."""
    catalog = Project(TomlFile(project.root / "workfile.toml", "", {})).catalog
    sizes = ("definition_bytes", "definition_nodes")
    limits = replace(project.limits, **{name: getattr(project.limits, name) * _HEADROOM for name in sizes})
    bundles = []
    for path in paths:
        with files.recording() as read, diagnostics.every_fault():
            report = compile_file(path, catalog, limits)
        definition = definition_of(path, read) if path in read else None
        if definition is None:
            raise _not_text(path, report)
        bundles.append(Bundle(files.display(os.path.abspath(path)), definition, report))  # noqa: PTH100
    return bundles


def _not_text(path: Path, report: Report) -> WorkfileError:
    """A file that cannot be read or decoded has a fault with no line of source."""
    faults = tuple(found for found in report.diagnostics if not (found.is_warning or found.source_line))
    if faults:
        return InvalidWorkflow([Report(report.file, "invalid", faults)])
    return WorkfileError("document.syntax", f"{files.display(path)} reads a file that is not text.")
