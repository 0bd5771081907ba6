"""The project that a command or a worker runs in."""

import copy
import hashlib
import json
import os
from collections.abc import Container, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workfile_celery.errors import WorkfileError
from workfile_celery.plan import spelling
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.manifest import Catalog
from workfile_celery.plan.values import Value
from workfile_celery.plan.workflow import Workflow
from workfile_celery.project import connections
from workfile_celery.project.catalog import ProjectCatalog
from workfile_celery.project.config import ConnectionConfig, Retention, read_config
from workfile_celery.project.connections import OpenConnection, needs_fields, refusal
from workfile_celery.project.inputs import read_input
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
        self._file = file
        self.catalog: Catalog = ProjectCatalog(self.root, self._registry, self._config.connections)

    @cached_property
    def limits(self) -> Limits:
        """For checks that store nothing: a limit whose variable cannot be read has its default here."""
        return Limits(**self._config.limits.values)

    def stated_limits(self, *needed: str, stored: Limits | None = None) -> Limits:
        """Return the limits, for what is stored. Raise if one cannot be read, of those `needed` or of all.

        With `stored`, such a limit is taken from there instead.
        """
        if stored and self._config.limits.problems:
            return replace(self.limits, **{n: getattr(stored, n) for n in self._config.limits.problems})
        self._config.limits.need(needed)
        return self.limits

    def unread_limits(self) -> Mapping[str, WorkfileError]:
        """Return why each limit that has its default in `limits`, against the file's word, has it."""
        return self._config.limits.problems

    @cached_property
    def retention(self) -> Retention:
        """What counts only until the fleet has stored its own. One that cannot be read has its default."""
        return Retention.of(self._config.retention.values)

    def need_retention(self, *needed: str) -> None:
        """Raise if a variable or file cannot be read, for those fields of `retention` or for any."""
        self._config.retention.need(needed)

    @property
    def stated_retention(self) -> Retention | None:
        """The retention to store for the fleet. Raises if a variable or file of it cannot be read."""
        self.need_retention()
        # A process that was started away from the project must not put the defaults in place of its setting.
        return self.retention if self._file.path.exists() else None

    @cached_property
    def config_digest(self) -> str | None:
        """A digest of what workfile.toml says, whatever its layout, or None if there is no such file."""
        if not self._file.path.exists():
            return None
        return hashlib.sha256(json.dumps(self._file.data, sort_keys=True).encode()).hexdigest()

    def read_inputs(self, workflow: Workflow, without: Container[str] = ()) -> dict[str, Value]:
        """Return the workflow's deployment inputs, reading their variables and files now."""
        written = self.deployment_inputs(workflow.name, workflow.qualified_name)
        return {
            n: read_input(workflow, n, value, self.root) for n, value in written.items() if n not in without
        }

    def deployment_inputs(self, workflow_name: str, qualified_name: str | None = None) -> dict[str, Value]:
        """Return them as written: those under the name with its namespace, or else those under the name."""
        inputs = self._config.inputs
        return copy.deepcopy(inputs.get(qualified_name or workflow_name, inputs.get(workflow_name, {})))

    def without_connectors(self, *entries: str) -> "Project":
        """Return the project without those entries of `connectors`, or itself if it has none of them."""
        kept = [entry for entry in self._config.connectors if os.path.normpath(entry) not in entries]
        if len(kept) == len(self._config.connectors):
            return self
        return Project(TomlFile(self._file.path, self._file.text, self._file.data | {"connectors": kept}))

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
        """Return the Celery app that `celery_app` names, or None."""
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
