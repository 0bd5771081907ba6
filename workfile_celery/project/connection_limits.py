"""A connection's `rate_limit` and `concurrency`, which hold across the fleet."""

import re
from dataclasses import dataclass
from typing import Final

from workfile_celery.plan import times
from workfile_celery.plan.values import Value
from workfile_celery.project.toml import KeyPath, TomlFile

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


def read_limits(file: TomlFile, name: str) -> ConnectionLimits | None:
    keys = ("connections", name)
    table = file.table(keys)
    concurrency = table.get("concurrency")
    if concurrency is not None and (type(concurrency) is not int or not 1 <= concurrency <= _MOST):
        cause = f"connections.{name}.concurrency must be an integer from 1 to {_MOST:,}."
        raise file.fault((*keys, "concurrency"), cause)
    rate = _rate(file, (*keys, "rate_limit"), table["rate_limit"]) if "rate_limit" in table else None
    return ConnectionLimits(name, concurrency, rate) if concurrency or rate else None


def _rate(file: TomlFile, keys: KeyPath, given: Value) -> Rate:
    subject = ".".join(keys)
    found = _RATE.fullmatch(given) if isinstance(given, str) else None
    if found is None:
        raise file.fault(keys, f'{subject} must be a count and a duration, such as "100/1m".')
    # Celery writes a rate as "100/m".
    period = f"1{found[2]}" if found[2] in ("s", "m", "h", "d") else found[2]
    try:
        per_ms = times.to_ms(times.parse_duration(period))
    except ValueError as error:
        raise file.fault(keys, f"The period of {subject} is not a duration: {error}.") from None
    if not 1 <= int(found[1]) <= _MOST:
        raise file.fault(keys, f"The count of {subject} must be from 1 to {_MOST:,}.")
    if not 1 <= per_ms <= _LONGEST_PERIOD_MS:
        raise file.fault(keys, f"The period of {subject} must be from 1ms to 366d.")
    return Rate(int(found[1]), per_ms)
