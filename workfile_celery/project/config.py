"""workfile.toml, checked as far as it can be without importing a connector."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final

from workfile_celery.plan import times
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import Value
from workfile_celery.project.connection_limits import ConnectionLimits, read_limits
from workfile_celery.project.toml import KeyPath, TomlFile
from workfile_celery.sdk.connector import CONNECTION_KEYS

_HOUR_MS: Final = 3_600_000
_DAY_MS: Final = 24 * _HOUR_MS


@dataclass(frozen=True)
class Retention:
    """How long Redis keeps succeeded runs, other ended runs, events, idempotency keys and notifications."""

    succeeded_ms: int = 7 * _DAY_MS
    ended_ms: int = 30 * _DAY_MS
    events_ms: int = 7 * _DAY_MS
    idempotency_ms: int = 24 * _HOUR_MS
    notifications_ms: int = 90 * _DAY_MS


@dataclass(frozen=True)
class Reference:
    """`{env = "NAME"}` or `{file = "path"}`: a value that is read only when the connection is used."""

    source: str
    name: str


@dataclass(frozen=True)
class ConnectionConfig:
    """`fields` are the connector's own, as JSON in which any part may be a `Reference`."""

    name: str
    connector: str
    default: bool = False
    scopes: frozenset[str] | None = None
    overlay: Mapping[str, Value] = field(default_factory=dict)
    fields: Mapping[str, Value] = field(default_factory=dict, repr=False)
    limits: ConnectionLimits | None = None


@dataclass(frozen=True)
class Config:
    connectors: tuple[str, ...]
    celery_app: str | None
    connections: Mapping[str, ConnectionConfig]
    inputs: Mapping[str, dict[str, Value]] = field(repr=False)
    limits: Limits
    retention: Retention


def read_config(file: TomlFile) -> Config:
    file.table((), ("connectors", "celery_app", "connections", "workflows", "limits", "retention"))
    for workflow in file.table(("workflows",)):
        file.table(("workflows", workflow), ("inputs",))
    return Config(
        connectors=_texts(
            file, ("connectors",), file.data.get("connectors", []), '["shop.py", "myapp.actions"]'
        ),
        celery_app=_celery_app(file),
        connections=_connections(file),
        inputs={name: file.table(("workflows", name, "inputs")) for name in file.table(("workflows",))},
        limits=Limits(**dict(_limits(file))),
        retention=Retention(**dict(_retention(file))),
    )


def _texts(file: TomlFile, keys: KeyPath, given: Value, example: str) -> tuple[str, ...]:
    if not isinstance(given, list) or not all(isinstance(item, str) and item for item in given):
        raise file.fault(keys, f"{'.'.join(keys)} must be a list of strings, such as {example}.")
    return tuple(given)


def _celery_app(file: TomlFile) -> str | None:
    given = file.data.get("celery_app")
    if given is None or (isinstance(given, str) and re.fullmatch(r"\w+(\.\w+)*(:\w+)?", given)):
        return given
    cause = 'celery_app must name an app as `celery -A` does, such as "saas.celery:app".'
    raise file.fault(("celery_app",), cause)


def _limits(file: TomlFile) -> Iterator[tuple[str, int]]:
    for key, value in file.table(("limits",), Limits.__struct_fields__).items():
        if type(value) is not int or value < 1:
            raise file.fault(("limits", key), f"limits.{key} must be a positive integer.")
        yield key, value


def _retention(file: TomlFile) -> Iterator[tuple[str, int]]:
    kinds = ("succeeded", "ended", "events", "idempotency", "notifications")
    for key, value in file.table(("retention",), kinds).items():
        try:
            span_ms = times.to_ms(times.parse_duration(value)) if isinstance(value, str) else 0
        except ValueError as error:
            raise file.fault(("retention", key), f"retention.{key} is not a duration: {error}.") from None
        if span_ms < 1:
            raise file.fault(
                ("retention", key), f'retention.{key} must be a positive duration, such as "7d".'
            )
        yield f"{key}_ms", span_ms


def _connections(file: TomlFile) -> dict[str, ConnectionConfig]:
    connections = {name: _connection(file, name) for name in file.table(("connections",))}
    defaults: dict[str, str] = {}
    for name, connection in connections.items():
        if connection.default and (first := defaults.setdefault(connection.connector, name)) != name:
            cause = f"Both {first} and {name} are the default connection of {connection.connector}."
            raise file.fault(("connections", name, "default"), cause)
    return connections


def _connection(file: TomlFile, name: str) -> ConnectionConfig:
    keys = ("connections", name)
    table = file.table(keys)
    if not name:
        raise file.fault(keys, "A connection needs a name.")
    if not isinstance(table.get("connector"), str):
        place = (*keys, "connector") if "connector" in table else keys
        raise file.fault(place, f'The connection {name} must name its connector, as in connector = "http".')
    if not isinstance(table.get("default", False), bool):
        raise file.fault((*keys, "default"), f"connections.{name}.default must be true or false.")
    for region in file.table((*keys, "overlay")):
        file.table((*keys, "overlay", region))
    scopes = table.get("scopes")
    return ConnectionConfig(
        name=name,
        connector=table["connector"],
        default=table.get("default", False),
        scopes=None
        if scopes is None
        else frozenset(_texts(file, (*keys, "scopes"), scopes, '["orders:read"]')),
        overlay=table.get("overlay", {}),
        limits=read_limits(file, name),
        fields={
            k: _with_references(file, (*keys, k), v) for k, v in table.items() if k not in CONNECTION_KEYS
        },
    )


def _with_references(file: TomlFile, keys: KeyPath, value: Value, in_list: bool = False) -> Value:
    if isinstance(value, list):
        return [_with_references(file, keys, item, in_list=True) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"env", "file"}:
        raise file.fault(keys, f"{'.'.join(keys)} must be read from env or from file, not both.")
    if value.keys() not in ({"env"}, {"file"}):
        below = {key: keys if in_list else (*keys, key) for key in value}
        return {key: _with_references(file, below[key], member, in_list) for key, member in value.items()}
    ((source, name),) = value.items()
    if not isinstance(name, str) or not name or "\0" in name:
        raise file.fault(keys, f'{".".join(keys)}.{source} must be a name, as in {{ {source} = "TOKEN" }}.')
    return Reference(source, name)
