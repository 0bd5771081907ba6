"""One user's hold on the embedded stack."""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

from workfile_celery.embedded import channel, folder
from workfile_celery.embedded.supervisor.protocol import FOLDER, Fleet
from workfile_celery.errors import WorkfileError
from workfile_celery.project.settings import for_children

# -P keeps the project off the import path, where a file such as `http.py` would hide a module.
WORKFILE = (sys.executable, "-P", "-m", "workfile_celery")
# A fleet that differs from a command in one of these would never see its runs, or could not read them.
_AGREED_DEFAULTS = {
    "WORKFILE_NAMESPACE": "workfile",
    "WORKFILE_SECRET_KEY": "",
    "WORKFILE_ARCHIVE_URL": "",
    "WORKFILE_BLOB_URL": "",
}
_STOPPED = "The embedded stack has stopped, because its supervisor was ended. Run the command again."


@dataclass(frozen=True)
class FleetCommands:
    worker: Sequence[str] = (*WORKFILE, "worker", "--concurrency", "4", "--pool", "prefork")
    beat: Sequence[str] = (*WORKFILE, "beat")
    others: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Attachment:
    """Keeps the stack up until it is closed or its process ends. Threads may share it."""

    def __init__(
        self, link: channel.Channel, root: Path, commands: FleetCommands, environ: dict[str, str]
    ) -> None:
        self.redis_url = environ["WORKFILE_REDIS_URL"]
        self.secret_key = environ["WORKFILE_SECRET_KEY"]
        self.archive_url = environ["WORKFILE_ARCHIVE_URL"]
        self.blob_url = environ["WORKFILE_BLOB_URL"]
        self._link = link
        named = {"worker": commands.worker, "beat": commands.beat, **commands.others}
        self._fleet = Fleet(
            commands={name: list(command) for name, command in named.items()},
            environ=environ,
            root=str(root),
            settings={
                name: hashlib.sha256(os.fsencode(environ.get(name) or default)).hexdigest()
                for name, default in _AGREED_DEFAULTS.items()
            },
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def need_fleet(self) -> None:
        """Start the worker and the beat unless they are running. It does not wait for them to be ready."""
        status = self._link.ask(fleet=self._fleet)
        if status is None:
            raise WorkfileError("embedded.failed", _STOPPED)
        for name, digest in self._fleet.settings.items():
            if status.fleet_settings.get(name) != digest:
                raise WorkfileError(
                    "embedded.settings_differ",
                    f"Another command is running this project's embedded worker with a different {name}. "
                    "Use the same value, or wait for that command to end.",
                )

    def stop(self, names: Sequence[str]) -> None:
        """End those of the fleet's processes, until `need_fleet` starts them again."""
        self._link.ask(stop=names)

    def problem(self) -> str | None:
        """Why waiting on the stack is in vain, if it is. Cheap enough to ask while polling."""
        status = self._link.ask()
        return _STOPPED if status is None else status.problem

    def close(self) -> None:
        """Let go. For the last user, this returns once every process of the stack has ended."""
        self._link.close()


def attach(
    root: Path,
    *,
    fleet: bool,
    keep_up: bool = False,
    commands: FleetCommands | None = None,
    environ: Mapping[str, str] | None = None,
) -> Attachment:
    """Use the project's stack, starting it if need be. Redis is ready when this returns.

    `environ`, by default this process's, is what a worker and beat started for this user run with.
    """
    root = root.resolve()
    environ = for_children() if environ is None else environ
    try:
        stack_folder = folder.prepare(root)
        secret_key = environ.get("WORKFILE_SECRET_KEY") or folder.stored_key(stack_folder)
        link, status = channel.join(stack_folder, keep_up=keep_up)
    except OSError as error:
        raise WorkfileError(
            "embedded.unusable_folder",
            f"The embedded stack cannot use {root / FOLDER}: {error}. "
            "Work in a folder that you can write to, or set WORKFILE_REDIS_URL.",
        ) from error
    variables = {
        "PYTHONUNBUFFERED": "1",
        **environ,
        "WORKFILE_REDIS_URL": f"unix://{status.redis_socket}",
        "WORKFILE_SECRET_KEY": secret_key,
        "WORKFILE_ARCHIVE_URL": environ.get("WORKFILE_ARCHIVE_URL", "").strip() or _sqlite_url(stack_folder),
        "WORKFILE_BLOB_URL": environ.get("WORKFILE_BLOB_URL", "").strip() or str(stack_folder / "blobs"),
    }
    attachment = Attachment(link, root, commands or FleetCommands(), variables)
    if fleet:
        try:
            attachment.need_fleet()
        except BaseException:
            attachment.close()
            raise
    return attachment


def _sqlite_url(stack_folder: Path) -> str:
    return "sqlite:///" + quote(os.fsencode(stack_folder / "archive.sqlite"))


def is_kept_up(root: Path) -> bool:
    """Whether an attachment made with `keep_up=True` is alive. This starts and creates nothing."""
    stack_folder = root.resolve() / FOLDER
    link = channel.connect(stack_folder) if stack_folder.is_dir() and folder.is_ours(stack_folder) else None
    if link is None:
        return False
    try:
        status = link.ask()
    finally:
        link.close()
    return status is not None and status.kept_up
