"""Files in tests: made from what a test gives, and compared with what it expects."""

import base64
import io
import shutil
from os import PathLike
from pathlib import Path
from typing import IO, Final

from workfile_celery.formats.tree import MapNode, Node, Scalar
from workfile_celery.plan.files import File
from workfile_celery.plan.typed import FileText
from workfile_celery.plan.values import Value
from workfile_celery.sdk import files
from workfile_celery.sdk.scratch import SCRATCH

OPERATOR: Final = "$file"
EXPECTED_KEYS: Final = ("name", "type", "size", "content", "base64")
_SOURCES: Final = ("content", "base64", "path", "size")


def make_file(content: str | bytes | PathLike[str], name: str | None = None, type: str | None = None) -> File:
    """Return a file for a test's input or mock, with this text or these bytes, or what is at this `Path`."""
    source: IO[bytes]
    if isinstance(content, PathLike):
        source, name = Path(content).open("rb"), name or Path(content).name  # noqa: SIM115
    else:
        source = io.BytesIO(content.encode() if isinstance(content, str) else content)
    with source, files.creating(SCRATCH, name or "file", type) as out:
        shutil.copyfileobj(source, out)
    return out.file


def read_file(file: File) -> bytes:
    """Return the content of a file that a test, or an action in it, has made."""
    with files.opened(SCRATCH, file) as stream:
        return stream.read()


def file_of(node: Node, folder: Path) -> FileText:
    """Return the file that `$file` describes. A path starts at `folder`. Raises `ValueError`."""
    members = node.members if isinstance(node, MapNode) else {"path": node}
    given = {key: member.text for key, member in members.items() if isinstance(member, Scalar)}
    if len(given.keys() & {"name", "type", *_SOURCES}) < len(members) or len(given.keys() & _SOURCES) != 1:
        raise ValueError(f"it takes a path, or a map with `name`, `type` and one of {', '.join(_SOURCES)}")
    name, kind = given.get("name"), given.get("type")
    if "size" in given:
        if not given["size"].isdecimal():
            raise ValueError("its `size` is a number of bytes")
        name = files.file_name(name or "")
        size, kind = int(given["size"]), files.media_type(name, kind)
        return FileText.of(File(_key=f"absent-{size}" if size else "", name=name, size=size, type=kind))
    if "path" in given:
        if not (path := folder / given["path"]).is_file():
            raise ValueError(f"there is no file {path}")
        try:
            return FileText.of(make_file(path, name, kind))
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}") from None
    content = given["content"] if "content" in given else _decoded(given["base64"])
    return FileText.of(make_file(content, name, kind))


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError("its `base64` is not base64") from None


def described(file: FileText) -> dict[str, Value]:
    """Return the file as a test writes one whose content it does not have."""
    return {OPERATOR: {"name": file.name, "type": file.type, "size": file.size}}


def with_files_described(value: Value) -> Value:
    """Return a copy in which each file is `described`, since a test could not give or match its text."""
    if type(value) is dict:
        return {name: with_files_described(member) for name, member in value.items()}
    if type(value) is list:
        return [with_files_described(item) for item in value]
    return described(value) if type(value) is FileText else value


def seen_in(file: FileText, expected: MapNode) -> dict[str, Value]:
    """Return the file's members, with its content if that is `expected`. Raises `FileError`."""
    seen: dict[str, Value] = described(file)[OPERATOR]
    if "content" in expected.members:
        # CSV ends its lines with CRLF, which a block of YAML cannot say.
        seen["content"] = read_file(file.python()).decode(errors="replace").replace("\r\n", "\n")
    if "base64" in expected.members:
        seen["base64"] = base64.b64encode(read_file(file.python())).decode()
    return seen
