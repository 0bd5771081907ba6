"""workfile.toml, checked as far as it can be without importing a connector."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from workfile_celery.plan import times, types
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.typed import untyped
from workfile_celery.plan.values import Value
from workfile_celery.project.connection_limits import LimitSettings, read_limits
from workfile_celery.project.overrides import Overrides, setting_at
from workfile_celery.project.references import reference_at
from workfile_celery.project.toml import KeyPath, TomlFile
from workfile_celery.sdk.connector import CONNECTION_KEYS

_HOUR_MS: Final = 3_600_000
_DAY_MS: Final = 24 * _HOUR_MS


@dataclass(frozen=True)
class Retention:
    """How long succeeded runs, other ended runs, events, idempotency keys and notifications are kept.

    `of_workflows` has the spans that workflows set for their own runs, as `succeeded|NAME` and `ended|NAME`.
    """

    succeeded_ms: int = 7 * _DAY_MS
    ended_ms: int = 30 * _DAY_MS
    events_ms: int = 7 * _DAY_MS
    idempotency_ms: int = 24 * _HOUR_MS
    notifications_ms: int = 90 * _DAY_MS
    of_workflows: dict[str, int] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, spans_ms: Mapping[str, int]) -> "Retention":
        general = {name: ms for name, ms in spans_ms.items() if "|" not in name}
        return cls(**general, of_workflows={name: ms for name, ms in spans_ms.items() if "|" in name})


@dataclass(frozen=True)
class ConnectionConfig:
    """`fields` are the connector's own, as JSON in which any part may be a `Reference`."""

    name: str
    connector: str
    default: bool = False
    scopes: frozenset[str] | None = None
    overlay: Mapping[str, Value] = field(default_factory=dict)
    fields: Mapping[str, Value] = field(default_factory=dict, repr=False)
    limits: LimitSettings | None = None


@dataclass(frozen=True)
class Config:
    connectors: tuple[str, ...]
    celery_app: str | None
    connections: Mapping[str, ConnectionConfig]
    inputs: Mapping[str, dict[str, Value]] = field(repr=False)
    limits: Overrides
    retention: Overrides


def read_config(file: TomlFile) -> Config:
    file.table((), ("connectors", "celery_app", "connections", "workflows", "limits", "retention"))
    for workflow in file.table(("workflows",)):
        file.table(("workflows", workflow), ("inputs", "retention"))
    return Config(
        connectors=_texts(
            file, ("connectors",), file.data.get("connectors", []), '["shop.py", "myapp.actions"]'
        ),
        celery_app=_celery_app(file),
        connections=_connections(file),
        inputs={name: file.table(("workflows", name, "inputs")) for name in file.table(("workflows",))},
        limits=_limits(file),
        retention=_retention(file),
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


def _limits(file: TomlFile) -> Overrides:
    keys = file.table(("limits",), Limits.__struct_fields__)
    return Overrides({key: setting_at(file, ("limits", key), types.INT, _positive) for key in keys})


def _positive(subject: str, value: Value) -> int:
    if type(value) is not int or not 1 <= value < 2**63:
        raise ValueError(f"{subject} must be a positive integer.")
    return value


def _retention(file: TomlFile) -> Overrides:
    keys = file.table(("retention",), ("succeeded", "ended", "events", "idempotency", "notifications"))
    places: dict[str, KeyPath] = {f"{key}_ms": ("retention", key) for key in keys}
    for workflow in file.table(("workflows",)):
        own = ("workflows", workflow, "retention")
        places |= {f"{key}|{workflow}": (*own, key) for key in file.table(own, ("succeeded", "ended"))}
    return Overrides({name: setting_at(file, at, types.DURATION, _span_ms) for name, at in places.items()})


def _span_ms(subject: str, value: Value) -> int:
    try:
        span_ms = times.to_ms(times.parse_duration(value)) if isinstance(value, str) else 0
    except ValueError as error:
        raise ValueError(f"{subject} is not a duration: {error}.") from None
    if span_ms < 1:
        raise ValueError(f'{subject} must be a positive duration, such as "7d".')
    return span_ms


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
        overlay=untyped(table.get("overlay", {})),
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
    if reference := reference_at(file, keys, value):
        return reference
    below = {key: keys if in_list else (*keys, key) for key in value}
    return {key: _with_references(file, below[key], member, in_list) for key, member in value.items()}
