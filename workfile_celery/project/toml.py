"""A TOML file whose faults are reported with their line."""

import bisect
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, TypeAlias

from workfile_celery.errors import WorkfileError
from workfile_celery.formats.files import read_setting
from workfile_celery.formats.syntax_hints import likely_cause
from workfile_celery.formats.text import UndecodableText, decode_text
from workfile_celery.plan import spelling, times
from workfile_celery.plan.typed import Numeral
from workfile_celery.plan.values import Value

KeyPath: TypeAlias = tuple[str, ...]

_CODE = "project.config"


@dataclass(frozen=True)
class TomlFile:
    """`data` is plain JSON: dates and times have become text, and a fraction keeps its digits."""

    path: Path
    text: str
    data: dict[str, Value]

    def fault(self, keys: KeyPath, cause: str, code: str = _CODE) -> WorkfileError:
        return WorkfileError(code, f"{self.path}:{self._line_of(keys)}: {cause}")

    def table(self, keys: KeyPath, allowed: Collection[str] | None = None) -> dict[str, Value]:
        """The table at `keys`, which is empty if the file has none."""
        table = _at(self.data, keys)
        if table is None:
            return {}
        if not isinstance(table, dict):
            raise self.fault(keys, f"{'.'.join(keys)} must be a table, as in [{'.'.join(keys)}].")
        for key in table:
            if allowed is not None and key not in allowed:
                place = f" in [{'.'.join(keys)}]" if keys else ""
                hint = spelling.hint(key, allowed) or f" The keys are {', '.join(allowed)}."
                raise self.fault((*keys, key), f"There is no key {key}{place}.{hint}")
        return table

    def _line_of(self, keys: KeyPath) -> int:
        # tomllib keeps no positions, so find the shortest start of the file that defines the key.
        lines = self.text.split("\n")

        def defined_by(count: int) -> bool:
            for end in range(count, len(lines) + 1):
                try:
                    return _at(tomllib.loads("\n".join(lines[:end])), keys) is not None
                except tomllib.TOMLDecodeError:
                    continue  # The cut fell inside a value of several lines.
            return True

        return bisect.bisect_left(range(len(lines)), True, lo=1, key=defined_by)


def read_toml(path: Path) -> TomlFile:
    try:
        text = decode_text(read_setting(path))
        file = TomlFile(path, text, _plain(tomllib.loads(text, parse_float=_numeral)))
        _refuse_placeholders(file, (), file.data)
        return file
    except OSError as error:
        raise WorkfileError(_CODE, f"{path}: The file cannot be read: {error.strerror}.") from None
    except UndecodableText as error:
        raise WorkfileError(_CODE, f"{path}:{error.line}: {error.message}") from None
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        habit = likely_cause(text.split("\n")[line - 1], "TOML")
        if "Unescaped" in cause or "hex value" in cause:
            habit = "A backslash in double quotes starts an escape. Put a Windows path in single quotes."
        raise WorkfileError(_CODE, f"{path}:{line}: This is not valid TOML: {habit or cause + '.'}") from None
    except (RecursionError, ValueError, OverflowError):
        raise WorkfileError(_CODE, f"{path}: A value is nested too deeply or is too large.") from None


def _numeral(text: str) -> Numeral:
    return Numeral(text.replace("_", "").removeprefix("+"))


def _refuse_placeholders(file: TomlFile, keys: KeyPath, value: Value) -> None:
    """Such text would otherwise be sent to a service as the secret that it was meant to stand for."""
    if isinstance(value, dict):
        for key, member in value.items():
            _refuse_placeholders(file, (*keys, key), member)
    elif isinstance(value, str) and re.search(r"\$\{\{.*\}\}", value):
        cause = "`${{ }}` is the syntax of GitHub Actions, and nothing fills it in here."
        raise file.fault(keys, f'{cause} Read a variable with {{ env = "NAME" }}.')


def _at(data: Any, keys: KeyPath) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _plain(value: object) -> Value:
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, datetime) and value.tzinfo:
        return times.format_timestamp(value)
    return value.isoformat() if isinstance(value, date | time) else value
