"""Settings of workfile.toml that a variable or a file may give: limits, retention, a connection's limits."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Generic, TypeVar

from workfile_celery.errors import WorkfileError
from workfile_celery.plan import types
from workfile_celery.plan.values import Value
from workfile_celery.project import references
from workfile_celery.project.references import Reference
from workfile_celery.project.toml import KeyPath, TomlFile

T = TypeVar("T")
_CODE: Final = "project.variable"


@dataclass(frozen=True)
class Setting(Generic[T]):
    """`check` takes a subject and a value, and raises `ValueError` with a sentence about that subject."""

    file: TomlFile
    keys: KeyPath
    given: Value
    written_as: types.Type
    check: Callable[[str, Value], T]

    def read(self, code: str = _CODE) -> T:
        subject = ".".join(self.keys)
        if not isinstance(self.given, Reference):
            try:
                return self.check(subject, self.given)
            except ValueError as error:
                raise self.file.fault(self.keys, str(error)) from None
        try:
            text = self.given.text(self.file.path.parent, subject, code)
            return self.check(f"{subject}, from {self.given},", references.parse(text, self.written_as))
        except (WorkfileError, ValueError) as error:
            raise self.file.fault(self.keys, str(error), code) from None


def setting_at(
    file: TomlFile, keys: KeyPath, written_as: types.Type, check: Callable[[str, Value], T]
) -> Setting[T]:
    """A value that the file itself has is checked now, and a reference only when it is read."""
    given = file.table(keys[:-1])[keys[-1]]
    reference = references.reference_at(file, keys, given)
    setting = Setting(file, keys, reference or given, written_as, check)
    if reference is None:
        setting.read()
    return setting


@dataclass(frozen=True)
class Overrides:
    """A table of numbers, read once. `values` has those that could be read, and `problems` the others."""

    settings: Mapping[str, Setting[int]]

    @property
    def values(self) -> dict[str, int]:
        return {name: found for name, found in self._read.items() if isinstance(found, int)}

    @cached_property
    def problems(self) -> dict[str, WorkfileError]:
        return {name: found for name, found in self._read.items() if not isinstance(found, int)}

    def need(self, names: Iterable[str] = ()) -> None:
        """Raise unless those settings, or without names all of them, could be read."""
        if self.problems and (
            lacking := [self.problems[n] for n in names or self.settings if n in self.problems]
        ):
            raise WorkfileError(_CODE, "\n".join(problem.message for problem in lacking))

    @cached_property
    def _read(self) -> dict[str, int | WorkfileError]:
        found: dict[str, int | WorkfileError] = {}
        for name, setting in self.settings.items():
            try:
                found[name] = setting.read()
            except WorkfileError as problem:
                found[name] = problem
        return found
