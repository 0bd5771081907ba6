"""The project that a command or a worker runs in."""

import copy
import os
from pathlib import Path
from typing import Any

from workfile_celery.errors import WorkfileError
from workfile_celery.plan import spelling
from workfile_celery.plan.manifest import Catalog
from workfile_celery.plan.values import Value
from workfile_celery.project import connections
from workfile_celery.project.catalog import ProjectCatalog
from workfile_celery.project.config import ConnectionConfig, read_config
from workfile_celery.project.connections import OpenConnection, needs_fields, refusal
from workfile_celery.project.registry import Registry
from workfile_celery.project.toml import TomlFile, read_toml
from workfile_celery.sdk.actions import BoundAction
from workfile_celery.sdk.connector import Declarations
from workfile_celery.sdk.polls import BoundPoll

CONFIG_FILE = "workfile.toml"


class Project:
    """Connectors are imported on first need, so any method may raise `WorkfileError` for a broken one."""

    def __init__(self, file: TomlFile) -> None:
        self._config = read_config(file)
        self._registry = Registry(file, self._config.connectors, self._config.celery_app)
        self.root = file.path.parent
        self.limits = self._config.limits
        self.retention = self._config.retention
        # A process that was started away from the project must not put the defaults in place of its setting.
        self.stated_retention = self.retention if file.path.exists() else None
        self.catalog: Catalog = ProjectCatalog(self.root, self._registry, self._config.connections)

    def deployment_inputs(self, workflow_name: str, qualified_name: str | None = None) -> dict[str, Value]:
        """Return those under the name with its namespace, or else those under the name."""
        inputs = self._config.inputs
        return copy.deepcopy(inputs.get(qualified_name or workflow_name, inputs.get(workflow_name, {})))

    def connector(self, name: str) -> Declarations | None:
        return self._registry.find(name)

    def action(self, name: str) -> BoundAction | None:
        connector_name, _, short_name = name.partition(".")
        connector = self._registry.find(connector_name)
        return connector.actions.get(short_name) if connector else None

    def poll(self, name: str) -> BoundPoll | None:
        connector_name, _, short_name = name.partition(".")
        connector = self._registry.find(connector_name)
        return connector.polls.get(short_name) if connector else None

    def connectors(self) -> list[Declarations]:
        return self._registry.all()

    def celery_app(self) -> Any:
        """Return the team's own Celery app, which is current while an action runs, or None."""
        return self._registry.celery_app

    def load_connectors(self) -> None:
        self._registry.all()

    def action_queues(self) -> set[str]:
        """The queues that actions declare, without the namespace."""
        actions = (action for connector in self._registry.all() for action in connector.actions.values())
        return {action.manifest.queue for action in actions if action.manifest.queue}

    def open_connection(self, connector: str, name: str | None) -> OpenConnection:
        """Read the connection's variables and files now.

        A plan records no name for the implicit connection, and keeps it when others are configured later.
        For a connector that has no implicit connection, no name means its default one.
        """
        declared = self._registry.find(connector)
        if declared is None:
            raise refusal(f"There is no connector {connector}.")
        return connections.open_connection(self._select(declared, name), declared, self.root)

    def _select(self, connector: Declarations, name: str | None) -> ConnectionConfig:
        own = {c.name: c for c in self._config.connections.values() if c.connector == connector.name}
        if name in own:
            return own[name]
        if name in (None, connector.name) and not needs_fields(connector):
            return ConnectionConfig(connector.name, connector.name)
        if name is None and own:
            for candidate in own.values():
                if candidate.default or len(own) == 1:
                    return candidate
            raise refusal(
                f"None of the connections of {connector.name} ({', '.join(own)}) has default = true."
            )
        missing = f"no connection {name}" if name else "no connection"
        raise refusal(f"{CONFIG_FILE} has {missing} for {connector.name}.{spelling.hint(name or '', own)}")


def project_root(folder: Path) -> Path | None:
    """The nearest folder that holds workfile.toml, at or above one whose links are resolved."""
    # A broken link is a file to report, not one to pass over.
    return next((place for place in (folder, *folder.parents) if os.path.lexists(place / CONFIG_FILE)), None)


def load_project(start: Path | None = None) -> Project:
    """The nearest folder at or above `start` that holds workfile.toml; without one, `start` with defaults."""
    try:
        folder = Path(os.path.realpath(start or Path.cwd()))
    except FileNotFoundError:
        raise WorkfileError("project.config", "The working directory no longer exists.") from None
    if folder.is_file():
        folder = folder.parent
    if root := project_root(folder):
        return Project(read_toml(root / CONFIG_FILE))
    return Project(TomlFile(folder / CONFIG_FILE, "", {}))
