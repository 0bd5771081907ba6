"""A connection's limits, as include/connection_limits.lua takes them."""

from urllib.parse import quote

from workfile_celery.project.connection_limits import ConnectionLimits


def as_parameter(limits: ConnectionLimits) -> dict[str, str | int]:
    # Quoted, because the name becomes part of a member of `due`, where `|` separates.
    parameter: dict[str, str | int] = {"connection": quote(limits.connection, safe="")}
    if limits.concurrency:
        parameter["concurrency"] = limits.concurrency
    if limits.rate:
        parameter |= {"rate": limits.rate.attempts, "per_ms": limits.rate.per_ms}
    return parameter
