"""The stack's private folder, and the secret key that is kept in it."""

import os
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from workfile_celery.embedded.supervisor.protocol import FOLDER
from workfile_celery.errors import WorkfileError

_SHORTEST_KEY = 32
_LONGEST_KEY = 65_536


def prepare(root: Path) -> Path:
    """Make the folder, or check the one that is there. Its mode is what keeps other users out."""
    folder = root / FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    if not is_ours(folder):
        raise WorkfileError(
            "embedded.unusable_folder",
            f"{folder} belongs to another user. Run the command as that user, or set WORKFILE_REDIS_URL.",
        )
    if stat.S_IMODE(folder.stat().st_mode) != 0o700:
        folder.chmod(0o700)
    _create_once(folder / ".gitignore", "*\n")
    return folder


def is_ours(folder: Path) -> bool:
    return folder.stat().st_uid == os.geteuid()


def stored_key(folder: Path) -> str:
    path = folder / "secret.key"
    _create_once(path, secrets.token_urlsafe(32) + "\n")
    with path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(_LONGEST_KEY + 1)
    if len(key := text.strip()) < _SHORTEST_KEY or len(text) > _LONGEST_KEY:
        raise WorkfileError(
            "embedded.unusable_key",
            f"{path} is damaged: a secret key has at least {_SHORTEST_KEY} characters, and at most "
            f"{_LONGEST_KEY}. Restore it, or "
            "delete it to get a new key and lose the sensitive values that were stored under the old one.",
        )
    return key


def _create_once(path: Path, text: str) -> None:
    """The file appears whole and private, and of several commands that race, one wins for all."""
    if path.exists():
        return
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)
