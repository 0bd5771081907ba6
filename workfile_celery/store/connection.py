"""One Redis URL, read the same way for the store and for Celery's broker.

Beyond redis-py's own forms there is `redis+sentinel://[user:password@]host:port,host:port/service[/db]`, and
`rediss+sentinel://` for TLS. The options `sentinel_username` and `sentinel_password` are the sentinels' own.
A plain URL may name several nodes of a cluster in the same way.
"""

import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import quote, urlsplit

from redis import Connection, ConnectionPool, Redis, exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from workfile_celery.errors import WorkfileError
from workfile_celery.sdk import ascii_host
from workfile_celery.store.cluster import Address, Nodes
from workfile_celery.store.keys import Keys
from workfile_celery.store.sentinels import Sentinels

# What kombu lets through from its Redis transport.
BrokerError: Final = exceptions.RedisError
_SENTINEL: Final = "+sentinel"
_PORT: Final = 6379
_SENTINEL_PORT: Final = 26379
# redis-py's own retries would hide an outage, which the beat must notice.
_CLIENT: Final[dict[str, Any]] = {
    "socket_connect_timeout": 3,
    "socket_timeout": 4,
    "retry": Retry(NoBackoff(), 0),
    "protocol": 2,
}
# For a server that is only asked where the primary is, when another could answer instead.
_BRIEF: Final = {"socket_connect_timeout": 1, "socket_timeout": 1}
_CERTIFICATE_DEMANDS: Final = {
    "none": ssl.CERT_NONE,
    "optional": ssl.CERT_OPTIONAL,
    "required": ssl.CERT_REQUIRED,
}
# The server is up, but is not, or is no longer, the place to write. `MOVED` is a kind of `ASK`.
_ELSEWHERE: Final = (
    ("READONLY", exceptions.ReadOnlyError, "It is a read-only replica."),
    ("MOVED", exceptions.MovedError, "The namespace's slot is on another node."),
    ("ASK", exceptions.AskError, "The namespace's slot is being moved."),
    ("TRYAGAIN", exceptions.TryAgainError, "The namespace's slot is being moved."),
    ("MASTERDOWN", exceptions.MasterDownError, "It is a replica without a primary."),
    ("CLUSTERDOWN", exceptions.ClusterDownError, "The cluster is down."),
)
# The options of a URL that a connection does not take.
_NOT_PASSED_ON: Final = (
    *("connection_class", "max_connections", "sentinel_username", "sentinel_password"),
    # A URL that is shared with a cache may have these. They would change the bytes that we send or read.
    *("protocol", "legacy_responses", "decode_responses", "encoding", "encoding_errors"),
    # Its check reads from the connection before a command, and would take a subscription's replies.
    "health_check_interval",
)


@dataclass(frozen=True)
class Broker:
    url: str = field(repr=False)
    tls: dict[str, Any] | None
    transport_options: dict[str, Any] = field(repr=False)


class Location:
    """Where a namespace is kept. `address` says so without the credentials or options of the URL.

    `adapt` is given the class of redis-py connection that the URL calls for, and returns the one to use.
    """

    def __init__(self, url: str, namespace: str, adapt: Callable[[Any], Any] = lambda kind: kind) -> None:
        parts = urlsplit(url)
        credentials, _, hosts = parts.netloc.rpartition("@")
        is_socket = parts.scheme in ("unix", "redis+socket")
        self.address = parts.path if is_socket else hosts + parts.path.rstrip("/")
        self._namespace = namespace
        self._is_tls = parts.scheme.startswith("rediss")
        self._service, path = None, parts.path
        if parts.scheme.endswith(_SENTINEL):
            self._service, _, database = path.strip("/").partition("/")
            path = f"/{database}"
        scheme = "unix" if is_socket else parts.scheme.removesuffix(_SENTINEL)
        try:
            self._options: dict[str, Any] = parse_url(f"{scheme}://{credentials}@{path}?{parts.query}")  # type: ignore[no-untyped-call]
            # Celery's name for a socket's database.
            if "virtual_host" in self._options:
                self._options["db"] = int(self._options.pop("virtual_host"))
            self._options |= self._tls() or {}
            places = [urlsplit(f"//{host}") for host in hosts.split(",")]
            port = _SENTINEL_PORT if self._service else _PORT
            self._servers = [
                (ascii_host(place.hostname or "localhost"), place.port or port) for place in places
            ]
        except (ValueError, KeyError):
            raise _bad_option() from None
        nodes = Nodes(self._servers, namespace, self._options.get("db", 0), self._ask)
        self._nodes = None if is_socket or self._service else nodes
        self._finder = Sentinels(self._servers, self._service, self._ask) if self._service else self._nodes
        self._found: Address | None = None
        self._kind = adapt(self._options.get("connection_class", Connection))
        self._following = self.following(self._kind)
        given = {name: value for name, value in self._options.items() if name not in _NOT_PASSED_ON}
        self._connection_options = _CLIENT | given

    @property
    def has_sentinels(self) -> bool:
        return self._service is not None

    def keys(self) -> Keys:
        """Return the namespace's key names. The first call asks the server whether it is in a cluster."""
        return Keys(self._namespace, in_one_slot=self._nodes is not None and self._nodes.are_cluster())

    def connection(self, **options: Any) -> Any:
        """Return a connection that goes to the present primary whenever it opens. It is not open yet."""
        try:
            return self._following(**self._connection_options, **options)
        except (ValueError, TypeError):
            raise _bad_option() from None

    def client(self) -> Redis:
        """Return a redis-py client on such connections."""
        return Redis.from_pool(ConnectionPool(connection_class=self._following, **self._connection_options))

    def has_left(self, connection: Any) -> bool:
        """Return whether a later connection has found the primary somewhere else than this one did."""
        return self._found is not None and self._found != (connection.host, connection.port)

    def following(self, kind: Any) -> Any:
        """Return a subclass of a redis-py connection that leaves a server which has ceased to be the primary.

        It looks for the primary each time that it connects: by asking the sentinels or the cluster, or else
        through DNS.
        """
        location = self

        class Following(kind):  # type: ignore[misc]
            def _connect(self) -> Any:
                if location._finder:
                    self.host, self.port = location._found = location._finder.primary()
                return super()._connect()

            def read_response(self, *arguments: Any, **options: Any) -> Any:
                try:
                    return super().read_response(*arguments, **options)
                except exceptions.ResponseError as error:
                    for code, known_as, reason in _ELSEWHERE:
                        # redis-py 5 has these classes, but leaves most such replies as they came.
                        if isinstance(error, known_as) or str(error).startswith(f"{code} "):
                            self.disconnect()
                            raise exceptions.ConnectionError(reason) from None
                    raise

        return Following

    def broker(self, *, at_primary: bool = False) -> Broker:
        """Return Celery's settings. `at_primary` asks the server now, for a tool that follows no cluster."""
        options = self._options
        user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
        credentials = f"{user}:{password}@" if user or password else ""
        database = options.get("db", 0)
        prefix = {"global_keyprefix": (self.keys() if at_primary else Keys(self._namespace))("queue", "")}
        if "path" in options:
            url = f"redis+socket://{credentials}{options['path']}?virtual_host={database}"
            return Broker(url, None, prefix)
        if self._nodes:
            server = self._nodes.primary() if at_primary else self._servers[0]
            return Broker(f"redis://{credentials}{_written(server)}/{database}", self._tls(), prefix)
        url = ";".join(f"sentinel://{credentials}{_written(server)}/{database}" for server in self._servers)
        sentinel = {"master_name": self._service, "sentinel_kwargs": self._sentinel_options()}
        return Broker(url, self._tls(), prefix | sentinel)

    def _ask(self, server: Address, *command: str) -> Any:
        if self._service:
            options = _CLIENT | self._sentinel_options()
            options.pop("ssl", None)
        else:
            options = self._connection_options | (_BRIEF if command[0] == "CLUSTER" else {})
        connection = self._kind(**options | {"host": server[0], "port": server[1], "db": 0})
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()

    def _sentinel_options(self) -> dict[str, Any]:
        options = {name: self._options.get(f"sentinel_{name}") for name in ("username", "password")}
        tls = self._tls()
        return options | _BRIEF | ({"ssl": True, **tls} if tls else {})

    def _tls(self) -> dict[str, Any] | None:
        """As redis-py has them. Left to itself, kombu would not check the server's certificate."""
        if not self._is_tls:
            return None
        given = {name: value for name, value in self._options.items() if name.startswith("ssl_")}
        demand = given.get("ssl_cert_reqs", ssl.CERT_REQUIRED)
        if isinstance(demand, str):
            # Celery writes CERT_NONE where redis-py writes none.
            demand = _CERTIFICATE_DEMANDS[demand.lower().removeprefix("ssl.").removeprefix("cert_")]
        return {"ssl_check_hostname": demand != ssl.CERT_NONE, **given, "ssl_cert_reqs": demand}


def _written(server: Address) -> str:
    host, port = server
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bad_option() -> WorkfileError:
    return WorkfileError("project.settings", "WORKFILE_REDIS_URL has a port or an option that is not valid.")
