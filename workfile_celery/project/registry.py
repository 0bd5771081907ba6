"""The connectors of a project and of installed packages, each imported when it is first needed."""

import functools
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from workfile_celery.errors import WorkfileError
from workfile_celery.project.importing import CODE, import_connectors, reporting_failure
from workfile_celery.project.team_app import as_current, load_app, set_up_django
from workfile_celery.project.toml import TomlFile
from workfile_celery.sdk import Connector
from workfile_celery.sdk.connector import Declarations, declarations_of


class Registry:
    """The project's own connector wins over an installed one, so a new built-in breaks no project."""

    def __init__(self, file: TomlFile, entries: Sequence[str], app_name: str | None) -> None:
        self._file = file
        self._app_name = app_name
        self._entries = entries
        self._loaded: dict[str, Declarations] = {}

    def names(self) -> list[str]:
        return sorted(self._own.keys() | self._installed.keys())

    def find(self, name: str) -> Declarations | None:
        if name in self._own:
            return self._own[name]
        if name not in self._loaded and name in self._installed:
            self._loaded[name] = self._load(name, self._installed[name])
        return self._loaded.get(name)

    def all(self) -> list[Declarations]:
        return [connector for name in self.names() if (connector := self.find(name))]

    @functools.cached_property
    def celery_app(self) -> Any:
        """The app that `celery_app` names, or None."""
        return load_app(self._app_name, self._file.path.parent) if self._app_name else None

    @functools.cached_property
    def _own(self) -> dict[str, Declarations]:
        found: dict[str, tuple[str, Connector]] = {}
        for entry in self._entries:
            with as_current(self.celery_app):
                # For each entry, since an earlier one may have named Django's settings.
                set_up_django(self._file.path.parent)
                connectors = import_connectors(self._file, entry)
            for connector in connectors:
                first_entry, first = found.setdefault(connector.name, (entry, connector))
                if first is not connector:
                    cause = f"Two connectors are named {connector.name}, in {first_entry} and in {entry}."
                    raise self._file.fault(("connectors",), cause, CODE)
        return {name: declarations_of(connector) for name, (_, connector) in found.items()}

    @functools.cached_property
    def _installed(self) -> dict[str, dict[str, EntryPoint]]:
        installed: dict[str, dict[str, EntryPoint]] = {}
        for point in entry_points(group="workfile.connectors"):
            installed.setdefault(point.name, {})[point.value] = point
        return installed

    def _load(self, name: str, points: dict[str, EntryPoint]) -> Declarations:
        if len(points) > 1:
            targets = " and ".join(sorted(points))
            raise WorkfileError(CODE, f"Two installed connectors are named {name}: {targets}. Uninstall one.")
        ((target, point),) = points.items()
        with reporting_failure(f"The connector {name} ({target})", self._file.path.parent):
            connector = point.load()
        if not isinstance(connector, Connector) or connector.name != name:
            raise WorkfileError(CODE, f"The entry point {name} ({target}) must be a Connector named {name}.")
        return declarations_of(connector)
