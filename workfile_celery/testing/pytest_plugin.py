"""The collection of a project's test files, and the plugin that has the fixture. Its imports are lazy."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from workfile_celery.testing.cases import Case
    from workfile_celery.testing.suite import Suite

pytest_plugins = ["workfile_celery.testing.pytest_fleet"]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if ".test." not in file_path.name.lower():
        return None
    from workfile_celery.formats.files import is_test

    # Other tools name their files so too.
    if is_test(file_path) and any((folder / "workfile.toml").exists() for folder in file_path.parents):
        return WorkflowTests.from_parent(parent, path=file_path)
    return None


class WorkflowTests(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from workfile_celery.formats.rendering import render_text
        from workfile_celery.testing.suite import load_suite

        suite = load_suite(self.path)
        if suite.subject is None:
            raise self.CollectError(render_text(suite.report))
        for case in suite.cases:
            yield WorkflowTest.from_parent(self, name=case.name, suite=suite, case=case)


class WorkflowTest(pytest.Item):
    def __init__(self, *, suite: "Suite", case: "Case", **others: Any) -> None:
        super().__init__(**others)
        self._suite = suite
        self._case = case

    def runtest(self) -> None:
        from workfile_celery.testing.reports import failure_text

        verdict = self._suite.run(self._case)
        if verdict.failures:
            pytest.fail(failure_text(verdict.failures, verdict.trace), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._suite.source.count("\n", 0, self._case.node.start), self.name
