"""Definitions that come as text. Checking one reads no file: it sees only what came with it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeAlias

from workfile_celery.client.catalog import deployment_catalog
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.formats import files
from workfile_celery.formats.compiler import compile_source
from workfile_celery.formats.diagnostics import STRUCTURE, Diagnostic, Report, quote
from workfile_celery.formats.text import UndecodableText, decode_text
from workfile_celery.formats.workfile.withholding import without_sensitive_defaults
from workfile_celery.plan.canonical import canonical_json
from workfile_celery.plan.workflow import Plan
from workfile_celery.project.workflow_files import InvalidWorkflow
from workfile_celery.store import deployments
from workfile_celery.store.deployments import Definition
from workfile_celery.store.gates import workflow_id_of

__all__ = ["Definition", "Deployable", "as_shown", "check", "deployable", "deployed_definition"]

MayCall: TypeAlias = Callable[[str], bool]

_UNNAMED: Final = "workflow"
_MOST_FILES: Final = 1000
_LONGEST_NAME: Final = 250


@dataclass(frozen=True)
class Deployable:
    """A valid plan, and what it was compiled from."""

    plan: Plan
    definition: Definition | None = None
    warnings: tuple[Diagnostic, ...] = ()


def _anything(_: str) -> bool:
    return True


def check(
    session: Session,
    name: str | None,
    definition: Definition,
    may_call: MayCall = _anything,
    qualify: Iterable[str] = (),
    sent_from: str | None = None,
) -> Report:
    """In any format. With `name`, it must be that workflow, and is called so if it gives itself no name.

    A call by name finds one of the definition's files, or else the active version of a deployed workflow.
    With `sent_from`, the path that it has where it came from, it is checked as that file would be: it takes
    the file's stem for a name, and calls only its own files.
    """

    def deployed(callee: str) -> bytes | None:
        if sent_from or callee == name or not may_call(callee):
            return None
        found = deployments.find(session.store, workflow_id_of(callee), with_secrets=False)
        if found is None or found.state == "archived":
            return None
        return canonical_json(session.runtime.programs.plan(found.active.record.digest))

    if name is not None:
        check_name(name)
    path, texts = Path(f"{name or _UNNAMED}.yaml"), checked_files(definition)
    if sent_from:
        path = Path(os.path.normpath(Path("/", sent_from)))
        check_name(path.stem)
        texts = {os.path.normpath(path.parent / part): text for part, text in texts.items()}
        texts[str(path)] = definition.source
    catalog = deployment_catalog(session, {*qualify, name or ""})
    with files.confined(files.Sent(texts, deployed)):
        report = compile_source(definition.source, path, catalog, session.project.limits)
    if name is None or report.plan is None or report.plan.workflow.name == name:
        return report
    message = f"This defines the workflow {quote(report.plan.workflow.name)}, not {quote(name)}."
    return Report(report.file, "invalid", (Diagnostic(STRUCTURE, message, report.file), *report.diagnostics))


def deployable(
    session: Session, name: str | None, definition: Definition, may_call: MayCall = _anything
) -> Deployable:
    report = check(session, name, definition, may_call)
    if report.plan is None:
        raise InvalidWorkflow([report])
    return Deployable(report.plan, definition, report.diagnostics)


def check_name(name: str) -> None:
    """Whatever a file's stem could be, if a command line and a route can also name it."""
    if not (name.strip(" .") and name.isprintable() and "/" not in name and len(name) <= _LONGEST_NAME):
        message = f"A workflow's name is 1 to {_LONGEST_NAME} printable characters, without a slash."
        raise WorkfileError("document.structure", message)


def checked_files(definition: Definition) -> dict[str, str]:
    """Its files, each under the one spelling of its path."""
    if len(definition.files) > _MOST_FILES:
        raise WorkfileError("document.resolution", f"A definition has at most {_MOST_FILES} files.")
    tidy: dict[str, str] = {}
    for path, text in definition.files.items():
        if not path or path.startswith("/") or not path.isprintable():
            raise WorkfileError("document.resolution", f"The file name {quote(path)} is not a relative path.")
        if tidy.setdefault(os.path.normpath(path), text) != text:
            raise WorkfileError("document.resolution", f"The file {quote(path)} is given twice.")
    return tidy


def definition_of(path: Path, read: dict[Path, bytes]) -> Definition | None:
    """From the files that compiling `path` read. None if one is not text."""
    try:
        parts = {
            files.display(os.path.relpath(part, path.parent)): decode_text(data)
            for part, data in read.items()
            if part != path
        }
        return Definition(decode_text(read[path]), parts)
    except UndecodableText:
        return None


def as_shown(session: Session, definition: Definition) -> Definition:
    """The definition without the default of any sensitive field."""
    limits = session.project.limits
    parts = {
        path: without_sensitive_defaults(text, limits) if files.is_definition(Path(path)) else text
        for path, text in definition.files.items()
    }
    return Definition(without_sensitive_defaults(definition.source, limits), parts)


def deployed_definition(session: Session, name: str, version: int | None = None) -> Definition | None:
    """That of `version`, or of the last active one. None if it is not kept, or came as a bare plan."""
    found = deployments.find(session.store, workflow_id_of(name), with_secrets=False)
    if found is None or found.version is None:
        return None
    return deployments.read_definition(session.store, found.id, version or found.version.number)
