"""Type expressions, such as `list[Order]?` and `enum[low, high]`."""

import re
from collections.abc import Callable
from typing import Final

from workfile_celery.plan import types
from workfile_celery.plan.types import Type

SCALARS: Final[dict[str, Type]] = {
    "string": types.STRING,
    "int": types.INT,
    "number": types.NUMBER,
    "bool": types.BOOL,
    "timestamp": types.TIMESTAMP,
    "duration": types.DURATION,
    "json": types.JSON,
}
# A schema of the file may have one of these names, and then it is meant.
UNRESERVED_SCALARS: Final[dict[str, Type]] = {
    "decimal": types.DECIMAL,
    "uuid": types.UUID,
    "date": types.DATE,
    "file": types.FILE,
}
JSON_SCHEMA_SCALARS: Final[dict[str, Type]] = {
    "string": types.STRING,
    "integer": types.INT,
    "number": types.NUMBER,
    "boolean": types.BOOL,
}

_WORD = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_]*)")
_ENUM_VALUE = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^\s,\[\]'"][^,\[\]]*))""")
_SPACE = re.compile(r"\s*")


class MalformedType(Exception):
    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset


def parse_type(text: str, named: Callable[[str, int], Type], max_depth: int) -> Type:
    """`named` gives the type of a schema's name, found at an offset. Raises `MalformedType`."""
    parser = _Parser(text, named)
    parsed = parser.type(max_depth)
    if not parser.at_end():
        raise MalformedType("The type should end here.", parser.offset)
    return parsed


class _Parser:
    def __init__(self, text: str, named: Callable[[str, int], Type]) -> None:
        self._text = text
        self._named = named
        self.offset = 0

    def type(self, depth_left: int) -> Type:
        word = _WORD.match(self._text, self.offset)
        if word is None:
            raise MalformedType("A type is expected here, such as `string` or `list[int]`.", self.offset)
        if depth_left < 0:
            raise MalformedType("The type is nested too deeply (limits.definition_depth).", self.offset)
        self.offset = word.end()
        name = word[1]
        parsed: Type
        if name in ("list", "map", "enum"):
            self._expect(
                "[", f"`{name}` needs brackets, as in `{name}[{'a, b' if name == 'enum' else 'json'}]`."
            )
            if name == "enum":
                parsed = self._enum()
            else:
                inner = self.type(depth_left - 1)
                parsed = types.ListOf(inner) if name == "list" else types.MapOf(inner)
            self._expect("]", "A `]` is expected here. Inside `{ }`, YAML needs such a type in quotes.")
        else:
            parsed = SCALARS.get(name) or self._named(name, word.start(1))
        return types.nullable(parsed) if self._take("?") else parsed

    def _enum(self) -> Type:
        values: dict[str, None] = {}
        while not values or self._take(","):
            match = _ENUM_VALUE.match(self._text, self.offset)
            if match is None:
                raise MalformedType("An enum value is expected here.", self.offset)
            value = match[3].rstrip() if match[3] else match[1] or match[2] or ""
            if value in values:
                raise MalformedType("This value is already in the enum.", match.start(match.lastindex or 0))
            values[value] = None
            self.offset = match.end()
        return types.Enum(tuple(values))

    def at_end(self) -> bool:
        space = _SPACE.match(self._text, self.offset)
        self.offset = space.end() if space else self.offset
        return self.offset == len(self._text)

    def _take(self, sign: str) -> bool:
        if self.at_end() or self._text[self.offset] != sign:
            return False
        self.offset += 1
        return True

    def _expect(self, sign: str, message: str) -> None:
        if not self._take(sign):
            raise MalformedType(message, self.offset)
