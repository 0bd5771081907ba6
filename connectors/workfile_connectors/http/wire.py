"""One request and its reply, over pooled connections.

It uses httpx's transport and not its client, which would share cookies between runs and log each URL.
"""

import functools
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import httpx

from workfile_celery.sdk import ActionError, File
from workfile_connectors.http import hosts, proxies, urls
from workfile_connectors.http.connection import HttpConnection
from workfile_connectors.outcomes import Inconclusive
from workfile_connectors.streams import CHUNK_BYTES

# Below common servers' own limits: a write that meets a closing connection has an unknown outcome.
_KEEP_ALIVE_S = 1.5
_UNREAD_CODINGS = frozenset({"br", "zstd", "compress"})

# Makes a file of a success's body, given the URL that answered and its headers.
Save: TypeAlias = Callable[[httpx.URL, httpx.Headers, Iterator[bytes]], File]


@dataclass(frozen=True)
class Answer:
    """If `fault` is set, the status and headers came but `content` is only the start of the body."""

    url: httpx.URL = field(repr=False)
    status: int
    headers: httpx.Headers = field(repr=False)
    content: bytes = field(repr=False)
    fault: ActionError | None = None
    file: File | None = None


@functools.lru_cache(maxsize=32)
def _transport(proxy: httpx.URL | None, reach: hosts.Reach) -> httpx.HTTPTransport:
    # Addresses are checked as connections open, so each check needs a pool of its own.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_KEEP_ALIVE_S)
    return httpx.HTTPTransport(limits=limits, proxy=proxy)


os.register_at_fork(after_in_child=_transport.cache_clear)


@dataclass
class _Watch:
    """Follows httpcore's trace of one request."""

    reach: hosts.Reach
    sent: bool = False

    def __call__(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(".send_request_headers.started"):
            self.sent |= info["request"].method != b"CONNECT"
        elif event == "connection.connect_tcp.started":
            hosts.check_name(info["host"], info["port"], self.reach)
        elif event == "connection.connect_tcp.complete":
            # The name was looked up again, and may have changed its answer.
            stream = info["return_value"]
            try:
                hosts.check_address(stream.get_extra_info("server_addr")[0], self.reach)
            except BaseException:
                stream.close()
                raise


def send(
    connection: HttpConnection,
    method: str,
    url: httpx.URL,
    headers: dict[str, str],
    content: bytes | Iterator[bytes] | None,
    *,
    public_only: bool = False,
    save: Save | None = None,
) -> Answer:
    """Send the request. Content that comes in chunks needs a `content-length` among the headers."""
    reach = hosts.Reach(link_local=connection.allow_link_local, private=not public_only)
    hosts.check_address(url.host, reach)
    proxy = proxies.proxy_for(url, connection.proxy)
    if proxy:
        hosts.check_proxied_name(url.raw_host.decode(), urls.port_of(url), reach)
        # The connection is to the proxy, which is usually at a private address.
        reach = reach._replace(private=True)
    watch = _Watch(reach)
    request = httpx.Request(
        method,
        url,
        headers=[(name.encode(), value.strip().encode()) for name, value in headers.items()],
        content=content,
        extensions={"trace": watch, "timeout": httpx.Timeout(connection.timeout.total_seconds()).as_dict()},
    )
    try:
        response = _transport(proxy, reach).handle_request(request)
    except (httpx.TransportError, OSError) as error:
        if watch.sent:
            raise _lost(url, error) from None
        way = f" through the proxy {urls.origin(proxy)}" if proxy else ""
        message = f"Cannot connect to {urls.origin(url)}{way}: {str(error) or type(error).__name__}."
        raise ActionError("http.connect", message, retryable=True) from None
    body, file, fault = bytearray(), None, None
    try:
        if save and response.is_success:
            chunks = _body(response, url, connection.max_file_bytes, "max_file_bytes", trusts_length=True)
            file = save(url, response.headers, chunks)
        else:
            for chunk in _body(response, url, connection.max_reply_bytes, "max_reply_bytes"):
                body += chunk
    except Inconclusive as error:
        fault = error
    finally:
        response.close()
    return Answer(url, response.status_code, response.headers, bytes(body), fault, file)


def _body(
    response: httpx.Response, url: httpx.URL, limit_bytes: int, field: str, *, trusts_length: bool = False
) -> Iterator[bytes]:
    """Yield the body, and raise `Inconclusive` where it turns out to be too large, unreadable or cut short.

    With `trusts_length`, a body that is announced as too large is not read at all.
    """
    limit = f"{limit_bytes} bytes (the connection's {field})"
    too_large = Inconclusive("http.too_large", f"The reply from {urls.origin(url)} is larger than {limit}.")
    length = response.headers.get("content-length", "")
    if trusts_length and length.isdecimal() and int(length) > limit_bytes:
        raise too_large
    left_bytes = limit_bytes
    try:
        for chunk in _inflated(response):
            yield chunk[: left_bytes + 1]
            if (left_bytes := left_bytes - len(chunk)) < 0:
                raise too_large
            if not _UNREAD_CODINGS.isdisjoint(_codings(response)):
                problem = f"The reply from {urls.origin(url)} has a compression other than gzip or deflate."
                raise Inconclusive("http.body", f"{problem} Leave `accept-encoding` out of the headers.")
    except (httpx.TransportError, zlib.error) as error:
        raise _lost(url, error) from None


def _inflated(response: httpx.Response) -> Iterator[bytes]:
    """Yield small chunks. httpx's own decoder would inflate a small reply to any size at once."""
    if _codings(response) not in ({"gzip"}, {"x-gzip"}, {"deflate"}):
        yield from response.iter_raw()
        return
    inflater = None
    for chunk in response.iter_raw():
        while chunk:
            if inflater is None or inflater.eof:  # A gzip stream may have several members.
                # Some servers send deflate bare, without the header of gzip or zlib.
                has_header = chunk[0] == 0x1F or chunk[0] & 0x0F == zlib.DEFLATED
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
            yield inflater.decompress(chunk, CHUNK_BYTES)
            # It may hold output back even when it has taken all of the input.
            while not inflater.eof and (more := inflater.decompress(inflater.unconsumed_tail, CHUNK_BYTES)):
                yield more
            chunk = inflater.unused_data
    if inflater and not inflater.eof:
        raise zlib.error("the compressed body is cut short")


def _codings(response: httpx.Response) -> set[str]:
    return set(response.headers.get("content-encoding", "").lower().replace(",", " ").split()) - {"identity"}


def _lost(url: httpx.URL, error: Exception) -> Inconclusive:
    # The library's own message can quote bytes of the exchange.
    if isinstance(error, httpx.TimeoutException):
        return Inconclusive(
            "http.timeout", f"{urls.origin(url)} was silent for the connection's timeout.", True
        )
    return Inconclusive("http.network", f"The reply from {urls.origin(url)} was lost or damaged.", True)
