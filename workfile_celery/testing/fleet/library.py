"""The workflows of a project, all of which count as deployed."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.formats import files
from workfile_celery.formats.diagnostics import Report
from workfile_celery.formats.text import UndecodableText, decode_text
from workfile_celery.plan import spelling
from workfile_celery.project import Project, load_project
from workfile_celery.project.workflow_files import InvalidWorkflow, check_file, plan_of
from workfile_celery.testing.subject import Subject

# Most of an app's YAML and JSON is of other kinds, and would be slow to compile for nothing.
_SIGN_OF_A_WORKFLOW: Final = re.compile(r"""\b(steps|states|do|plan_format)["']?\s*:""")


class Library:
    """It compiles the project's files when they are first needed, and may serve many tests."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._valid: dict[Path, Subject] = {}
        self._invalid: dict[Path, tuple[str, Report]] = {}
        self._runnable: dict[Path, Subject] = {}
        self._by_name: dict[str, dict[str, Path]] | None = None

    @functools.cached_property
    def project(self) -> Project:
        return load_project(self._root)

    def offline(self) -> list[Subject]:
        """Return every valid workflow, without what it would download. They are to look at, not to run."""
        return [
            self._valid[path] for path in sorted({p for own in self._names().values() for p in own.values()})
        ]

    def named(self, name: str) -> Subject:
        if name not in self._names():
            # A test may have written the file since.
            self._by_name = None
        found = list(self._names().get(name, {}).values())
        if not found:
            if faulty := self.invalid_with(name):
                raise InvalidWorkflow(faulty)
            hint = spelling.hint(name, self._names())
            raise WorkfileError(
                "workflow.not_found", f"No workflow in {self.project.root} is named {name}.{hint}"
            )
        if len(found) > 1:
            message = f"Several files are the workflow {name}: {', '.join(map(files.display, found))}."
            raise WorkfileError("deployment.conflict", f"{message} Choose one with the client's deploy().")
        if found[0] not in self._runnable:
            self._runnable[found[0]] = Subject(self.project, plan_of(self.project, found[0]))
        return self._runnable[found[0]]

    def invalid_with(self, word: str) -> list[Report]:
        """Return the reports of the workflows that have this word, but are invalid and so unknown here."""
        self._names()
        pattern = re.compile(rf"(?<![\w.-]){re.escape(word)}(?![\w.-])")
        return [report for text, report in self._invalid.values() if pattern.search(text)]

    def _names(self) -> dict[str, dict[str, Path]]:
        """Return the files by name and digest, since a compiled plan may lie beside its source."""
        if self._by_name is None:
            by_name: defaultdict[str, dict[str, Path]] = defaultdict(dict)
            self._invalid.clear()
            for path in self.project.catalog.workflow_files():
                if subject := self._valid.get(path) or self._compile(path):
                    workflow = subject.plan.workflow
                    for name in filter(None, (workflow.name, workflow.qualified_name)):
                        by_name[name].setdefault(subject.outline.digest, path)
            self._by_name = dict(by_name)
        return self._by_name

    def _compile(self, path: Path) -> Subject | None:
        try:
            text = decode_text(files.read_bounded(path, self.project.limits.definition_bytes))
        except (files.Unreadable, UndecodableText):
            return None
        if not _SIGN_OF_A_WORKFLOW.search(text):
            return None
        report = check_file(self.project, path)
        if report.plan is None:
            self._invalid[path] = f"{files.stem_of(path)} {text}", report
        else:
            self._valid[path] = Subject(self.project, report.plan)
        return self._valid.get(path)
