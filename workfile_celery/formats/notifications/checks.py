"""A document's faults as the notification API reports them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workfile_celery.formats import files
from workfile_celery.formats.compiler import compile_source
from workfile_celery.formats.diagnostics import SYNTAX, Abandoned, Diagnostic, Reporter
from workfile_celery.formats.notifications.structure import check_structure
from workfile_celery.formats.yaml import load_tree
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.manifest import Catalog


@dataclass(frozen=True)
class Problem:
    code: str
    message: str
    pointer: str


def structural_problems(text: str, limits: Limits | None = None) -> list[Problem]:
    """What keeps the text from being saved as a draft."""
    limits, reporter = limits or Limits(), Reporter("workflow.json")
    if len(text.encode(errors="replace")) > limits.definition_bytes:
        message = f"The document is larger than {limits.definition_bytes} bytes (limits.definition_bytes)."
        return [Problem(SYNTAX, message, "")]
    with suppress(Abandoned):
        files.read_source(text, reporter)
        check_structure(load_tree(reporter, limits), reporter)
    return _problems(reporter.diagnostics())


def all_problems(text: str, catalog: Catalog, limits: Limits) -> list[Problem]:
    """What keeps it from being activated. Stored data is checked if the catalog is a `steps.KnowsStored`."""
    return structural_problems(text, limits) or _problems(
        compile_source(text, Path("workflow.json"), catalog, limits).diagnostics
    )


def _problems(diagnostics: Iterable[Diagnostic]) -> list[Problem]:
    return [
        Problem(fault.code, f"{fault.message} {fault.help}" if fault.help else fault.message, fault.pointer)
        for fault in diagnostics
        if not fault.is_warning
    ]
