"""`{env = "NAME"}` and `{file = "path"}` in workfile.toml: finding one, and reading its text as a type."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.formats.files import read_setting
from workfile_celery.formats.text import UndecodableText, decode_text
from workfile_celery.formats.yaml import strict_json
from workfile_celery.plan import types
from workfile_celery.plan.values import Fault, Value
from workfile_celery.project.settings import named_by_project
from workfile_celery.project.toml import KeyPath, TomlFile

_BOOLS: Final = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
# As TOML writes one, so that a value can move from the file to a variable as it is.
_INT: Final = re.compile(r"[+-]?[0-9]+(_[0-9]+)*")


@dataclass(frozen=True)
class Reference:
    """A value that is read only where it is needed. `source` is `env` or `file`."""

    source: str
    name: str

    def __str__(self) -> str:
        return f"the {'variable' if self.source == 'env' else 'file'} {self.name}"

    def text(self, root: Path, subject: str, code: str) -> str:
        """Return its text, which is never empty. `subject` starts the refusal, which has this code."""
        if self.source == "env":
            if text := named_by_project(self.name):
                return text
            state = "is empty" if text is not None else "is not set"
            raise WorkfileError(code, f"{subject} needs {self}, which {state}.")
        path = root / os.path.expanduser(self.name)  # noqa: PTH111 (Path's raises for an unknown user.)
        try:
            # The line end that editors and `echo` add is no part of a password.
            if text := decode_text(read_setting(path)).removesuffix("\n"):
                return text
            cause = "it is empty"
        except OSError as error:
            cause = error.strerror or "it cannot be read"
        except UndecodableText:
            cause = "it is not UTF-8 or UTF-16 text"
        raise WorkfileError(code, f"{subject} needs the file {path}: {cause}.")


def as_reference(value: Value) -> Reference | None:
    """Return the reference that a value spells, if it is a sound one."""
    if not isinstance(value, dict) or value.keys() not in ({"env"}, {"file"}):
        return None
    ((source, name),) = value.items()
    return Reference(source, name) if isinstance(name, str) and name and "\0" not in name else None


def reference_at(file: TomlFile, keys: KeyPath, value: Value) -> Reference | None:
    """As `as_reference`, but a table that can only have been meant as one is refused if it is not sound."""
    if (found := as_reference(value)) or not isinstance(value, dict):
        return found
    if value.keys() == {"env", "file"}:
        raise file.fault(keys, f"{'.'.join(keys)} must be read from env or from file, not both.")
    if value.keys() in ({"env"}, {"file"}):
        [source] = value
        raise file.fault(keys, f'{".".join(keys)}.{source} must be a name, as in {{ {source} = "TOKEN" }}.')
    return None


def member_type(container: types.Type, key: str) -> types.Type:
    """Return the type of a member or an item of an erased type."""
    match container:
        case types.Nullable(inner=inner):
            return member_type(inner, key)
        case types.ListOf(item=member) | types.MapOf(value=member):
            return member
        case types.Object(fields=fields) if key in fields:
            return fields[key].type
    return types.JSON


def parse(text: str, expected: types.Type) -> Value:
    """Read a number, a bool, or JSON for a list or a map. Other text is left for its type to judge."""
    word = text.strip()
    match expected:
        case types.Nullable(inner=inner):
            return parse(text, inner)
        case types.String() | types.Json() | types.Anything() | types.Either():
            return text
        case types.Bool():
            return _BOOLS.get(word.lower(), text)
        case types.Int() | types.Number() | types.ListOf() | types.MapOf() | types.Object():
            try:
                return int(word) if _INT.fullmatch(word) else strict_json(word)
            except (ValueError, RecursionError, Fault):
                return text
    return word
