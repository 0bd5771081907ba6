"""A connection's fields: checked offline without their references, and read in full at use."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from workfile_celery.errors import WorkfileError
from workfile_celery.plan import spelling, types
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.values import WITHHELD, Secret, Value, hidden_parts, reveal
from workfile_celery.project.config import ConnectionConfig
from workfile_celery.project.connection_limits import ConnectionLimits
from workfile_celery.project.references import Reference, member_type, parse
from workfile_celery.sdk.connector import Declarations
from workfile_celery.sdk.inputs import describe_refusal

_URL_PASSWORD = re.compile(r"://([^:/@\s]*):(\S+?)@(?=[^@/\s]*(?:[/\s]|$))")
_CODE = "deployment.connection"
_NO_FIELDS = types.Object(closed=True)


@dataclass(frozen=True)
class OpenConnection:
    """`value` is `ctx.connection`. `secrets` are the texts to keep out of logs, the longest first.

    `credentials` are those of them that are known to be secret, rather than just read from outside.
    """

    value: Any = field(repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    credentials: tuple[str, ...] = field(default=(), repr=False)
    limits: ConnectionLimits | None = None
    literal_hosts: tuple[str, ...] = ()


def refusal(message: str) -> WorkfileError:
    return WorkfileError(_CODE, message)


def _declared_fields(connector: Declarations) -> types.Object:
    return connector.connection.type if connector.connection else _NO_FIELDS


def needs_fields(connector: Declarations) -> bool:
    return any(member.required for member in _declared_fields(connector).fields.values())


def literal_hosts(config: ConnectionConfig, connector: Declarations) -> tuple[str, ...]:
    return connector.literal_hosts(config.fields) if connector.literal_hosts else ()


def offline_problem(config: ConnectionConfig, connector: Declarations) -> str | None:
    try:
        conformer(_declared_fields(connector))(_unread(dict(config.fields)))
    except Mismatch as mismatch:
        return _describe(mismatch, config)
    return None


def _describe(mismatch: Mismatch, config: ConnectionConfig) -> str:
    problem = mismatch.describe(f"connections.{config.name}")
    if mismatch.problem == "is not declared":
        return f"{problem}.{spelling.hint(str(mismatch.path[-1]), ('default', 'scopes', 'overlay'))}"
    return problem if problem.endswith("?") else f"{problem}."


def _unread(value: Value) -> Value:
    if isinstance(value, dict):
        return {key: _unread(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_unread(item) for item in value]
    return WITHHELD if isinstance(value, Reference) else value


def open_connection(config: ConnectionConfig, connector: Declarations, root: Path) -> OpenConnection:
    limits = config.limits.read(_CODE) if config.limits else None
    if connector.connection is None and not config.fields:
        return OpenConnection(None, limits=limits)
    declared = _declared_fields(connector)
    secrets: list[str] = []

    def read(value: Value, expected: types.Type) -> Value:
        if isinstance(value, dict):
            return {key: read(member, member_type(expected, key)) for key, member in value.items()}
        if isinstance(value, list):
            return [read(item, member_type(expected, "")) for item in value]
        if not isinstance(value, Reference):
            return value
        parsed = parse(value.text(root, f"The connection {config.name}", _CODE), expected)
        secrets.extend(_texts(parsed))
        return parsed

    try:
        conformed = conformer(declared)(read(dict(config.fields), types.erase(declared)))
    except Mismatch as mismatch:
        raise refusal(_describe(mismatch, config)) from None
    fields = reveal(conformed)
    credentials: list[str] = []
    for part in hidden_parts(conformed):
        assert isinstance(part, Secret)
        credentials.extend(_texts(part.value, numbers=True))
    for text in _texts(fields):
        for user, password in _URL_PASSWORD.findall(text):
            basic = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
            credentials += [password, unquote(password), basic]
    spellings = {spelling for text in secrets + credentials for spelling in _spellings(text)}
    longest_first = tuple(sorted(filter(str.strip, spellings), key=lambda text: (-len(text), text)))
    try:
        value = connector.connection.load(fields) if connector.connection else None
    except Exception as error:
        cause = describe_refusal(error)
        for secret in longest_first:
            cause = cause.replace(secret, "[withheld]")
        raise refusal(f"The connection {config.name} cannot be used: {cause}") from None
    return OpenConnection(value, longest_first, tuple(credentials), limits, literal_hosts(config, connector))


def _spellings(text: str) -> tuple[str, ...]:
    return text, quote(text, safe=""), quote_plus(text), json.dumps(text, ensure_ascii=False)[1:-1]


def _texts(value: Value, *, numbers: bool = False) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part, numbers=numbers)
    elif isinstance(value, str):
        yield from {value, value.strip()}
    elif numbers and type(value) in (int, float):
        yield str(value)
