"""A new project, copied from `starter/`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Final

from workfile_celery.authoring.schema import editor_schema_text
from workfile_celery.errors import WorkfileError
from workfile_celery.project import load_project

SCHEMA_FILE: Final = "workfile.schema.json"
_FILES: Final = ("workfile.toml", "shop.py", "order.yaml", "order.test.yaml")


def create_project(folder: Path) -> list[Path]:
    """The files that it wrote. It writes none if any of them is already there."""
    if taken := [name for name in (*_FILES, SCHEMA_FILE) if os.path.lexists(folder / name)]:
        message = (
            f"{folder.absolute()} already has {', '.join(taken)}. Name another folder: workfile init FOLDER"
        )
        raise WorkfileError("project.exists", message)
    with new_files(folder) as write:
        for name in _FILES:
            write(folder / name, (files(__package__) / "starter" / f"{name}.txt").read_bytes())
        write(folder / SCHEMA_FILE, editor_schema_text(load_project(folder)).encode())
    return [folder / name for name in (*_FILES, SCHEMA_FILE)]


@contextmanager
def new_files(folder: Path) -> Iterator[Callable[[Path, bytes], None]]:
    """Make the folder, and give a function that creates a file. After a failure, those files are removed."""
    written: list[Path] = []

    def write(path: Path, data: bytes) -> None:
        with path.open("xb") as file:
            written.append(path)
            file.write(data)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield write
    except BaseException as error:
        for path in written:
            path.unlink()
        if isinstance(error, OSError):
            raise WorkfileError("usage", f"{error.filename or folder}: {error.strerror}.") from None
        raise
