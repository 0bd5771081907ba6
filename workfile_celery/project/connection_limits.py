"""A connection's `rate_limit` and `concurrency`, which hold across the fleet."""

import re
from dataclasses import dataclass
from typing import Final

from workfile_celery.plan import times, types
from workfile_celery.plan.values import Value
from workfile_celery.project.overrides import Setting, setting_at
from workfile_celery.project.toml import TomlFile

# Redis keeps a row for each attempt that counts against a limit.
_MOST: Final = 1_000_000
_LONGEST_PERIOD_MS: Final = 366 * 86_400_000
_RATE: Final = re.compile(r"\s*([0-9]{1,18})\s*/\s*(\S+)\s*")


@dataclass(frozen=True)
class Rate:
    attempts: int
    per_ms: int


@dataclass(frozen=True)
class ConnectionLimits:
    connection: str
    concurrency: int | None = None
    rate: Rate | None = None


@dataclass(frozen=True)
class LimitSettings:
    """A connection's limits as workfile.toml has them."""

    connection: str
    concurrency: Setting[int] | None
    rate: Setting[Rate] | None

    def read(self, code: str) -> ConnectionLimits:
        concurrency = self.concurrency.read(code) if self.concurrency else None
        return ConnectionLimits(self.connection, concurrency, self.rate.read(code) if self.rate else None)


def read_limits(file: TomlFile, name: str) -> LimitSettings | None:
    keys = ("connections", name)
    table = file.table(keys)
    concurrency = rate = None
    if "concurrency" in table:
        concurrency = setting_at(file, (*keys, "concurrency"), types.INT, _concurrency)
    if "rate_limit" in table:
        rate = setting_at(file, (*keys, "rate_limit"), types.STRING, _rate)
    return LimitSettings(name, concurrency, rate) if concurrency or rate else None


def _concurrency(subject: str, given: Value) -> int:
    if type(given) is not int or not 1 <= given <= _MOST:
        raise ValueError(f"{subject} must be an integer from 1 to {_MOST:,}.")
    return given


def _rate(subject: str, given: Value) -> Rate:
    found = _RATE.fullmatch(given) if isinstance(given, str) else None
    if found is None:
        raise ValueError(f'{subject} must be a count and a duration, such as "100/1m".')
    # Celery writes a rate as "100/m".
    period = f"1{found[2]}" if found[2] in ("s", "m", "h", "d") else found[2]
    try:
        per_ms = times.to_ms(times.parse_duration(period))
    except ValueError as error:
        raise ValueError(f"The period of {subject} is not a duration: {error}.") from None
    if not 1 <= int(found[1]) <= _MOST:
        raise ValueError(f"The count of {subject} must be from 1 to {_MOST:,}.")
    if not 1 <= per_ms <= _LONGEST_PERIOD_MS:
        raise ValueError(f"The period of {subject} must be from 1ms to 366d.")
    return Rate(int(found[1]), per_ms)
