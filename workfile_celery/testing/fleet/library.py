"""The workflows of a project, all of which count as deployed."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.formats import files
from workfile_celery.formats.diagnostics import Report
from workfile_celery.plan import spelling
from workfile_celery.project import Project, load_project
from workfile_celery.project.workflow_files import InvalidWorkflow, check_file, plan_of
from workfile_celery.testing.subject import Subject

# A project also holds YAML and JSON of other kinds, whose faults as workflows mean nothing.
_IS_WORKFLOW: Final = re.compile(rb"^\s{0,4}\"?(steps|states|do)\"?\s*:", re.MULTILINE)


class Library:
    """It compiles the project's files when they are first needed, and may serve many tests."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self._valid: dict[Path, Subject] = {}
        self._invalid: dict[Path, Report] = {}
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
            self.check_valid(name)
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

    def check_valid(self, word: str) -> None:
        """Raise the faults of each workflow that is invalid, and so unknown here, if it has this word."""
        self._names()
        pattern = re.compile(rf"(?<![\w.-]){re.escape(word)}(?![\w.-])".encode(errors="replace"))
        faulty = []
        for path, report in self._invalid.items():
            try:
                text = files.read_bounded(path, self.project.limits.definition_bytes)
            except files.Unreadable:
                continue
            if files.stem_of(path) == word or (_IS_WORKFLOW.search(text) and pattern.search(text)):
                faulty.append(report)
        if faulty:
            raise InvalidWorkflow(faulty)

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
        report = check_file(self.project, path)
        if report.plan is None:
            self._invalid[path] = report
        else:
            self._valid[path] = Subject(self.project, report.plan)
        return self._valid.get(path)
