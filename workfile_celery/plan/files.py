"""A file, as Python code holds one."""

from typing import Any, Final

# What an expression can read of a file.
MEMBERS: Final = ("name", "size", "type")
OCTETS: Final = "application/octet-stream"


class File:
    """Refers to content in the blob store, which never changes. `size` is in bytes, `type` a media type.

    An action makes one with `ctx.create_file`, and a program with `Client.upload`.
    """

    # Not a dataclass, which would be taken for a map.
    __slots__ = ("_key", "_name", "_size", "_type")

    def __init__(self, *, _key: str, name: str, size: int, type: str) -> None:
        self._key, self._name, self._size, self._type = _key, name, size, type

    @property
    def name(self) -> str:
        return self._name

    @property
    def size(self) -> int:
        return self._size

    @property
    def type(self) -> str:
        return self._type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and parts_of(self) == parts_of(other)

    def __hash__(self) -> int:
        return hash(parts_of(self))

    def __repr__(self) -> str:
        return f"<File {self.name!r}, {self.type}, {self.size} bytes>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, Any]:
        """Let a model have a file as a field, and never make one from data."""
        return {"type": "is-instance", "cls": cls}


def key_of(file: File) -> str:
    """Return the key of its blob. It is empty if there is no content, as in a dry run."""
    return file._key


def parts_of(file: File) -> tuple[str, str, int, str]:
    return file._key, file.name, file.size, file.type
