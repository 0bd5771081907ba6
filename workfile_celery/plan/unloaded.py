"""Values that are kept outside memory, in a run's journal or the blob store, until something reads them.

A plain list or map never holds one, so nothing has to search a value for them. One that would is `Assembled`.
Only a run's tables of bindings hold them, and the fields in `store.records.MAY_BE_UNLOADED`.
"""

from typing import Any, TypeAlias

_Value: TypeAlias = Any


class Unloaded:
    """A subclass gives `fetch`. `size` is about the length of the value's JSON."""

    __slots__ = ("held", "size")

    def __init__(self, size: int, held: _Value = None) -> None:
        self.size = size
        self.held = held

    @property
    def may_hold_secrets(self) -> bool:
        return True

    def fetch(self) -> _Value:
        """Return the value, with no part of it unloaded. Raises `WorkfileError` if it cannot be read now."""
        raise NotImplementedError

    def load(self) -> _Value:
        """Return the value, and hold it until `unload`."""
        if self.held is None:
            self.held = self.fetch()
        return self.held

    def unload(self) -> None:
        self.held = None

    def __eq__(self, other: object) -> bool:
        return bool(self.load() == loaded(other))


class Assembled(Unloaded):
    """A list or map with unloaded `parts`, of which an expression can read one and leave the rest.

    Its `size` counts only those parts.
    """

    __slots__ = ("parts",)

    def __init__(self, parts: dict[str, _Value] | list[_Value]) -> None:
        each = parts.values() if isinstance(parts, dict) else parts
        super().__init__(sum(part.size for part in each if isinstance(part, Unloaded)))
        self.parts = parts

    def fetch(self) -> _Value:
        if isinstance(self.parts, dict):
            return {name: loaded(member) for name, member in self.parts.items()}
        return [loaded(item) for item in self.parts]


def assembled(parts: dict[str, _Value] | list[_Value]) -> _Value:
    """Return the list or map as a value, which is `Assembled` if one of its parts is unloaded."""
    for part in parts.values() if isinstance(parts, dict) else parts:
        if isinstance(part, Unloaded):
            return Assembled(parts)
    return parts


def loaded(value: _Value) -> _Value:
    return value.load() if isinstance(value, Unloaded) else value


def opened(value: _Value) -> _Value:
    """Return the value with its outermost level loaded. Its members or items may still be unloaded."""
    if not isinstance(value, Unloaded):
        return value
    return value.parts if type(value) is Assembled else value.load()
