"""Flower's web application, with the read-only mode and the separate listening that Flower 2.0 lacks."""

from typing import Any

from flower import app
from flower.api import BaseApiHandler
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders
from tornado.netutil import bind_sockets, bind_unix_socket
from tornado.options import options
from tornado.web import ErrorHandler, OutputTransform

if "read_only" not in options:
    options.define("read_only", type=bool, default=False)


class _SameOrigin(OutputTransform):
    """Without a password, Flower 2.0 lets any web page in the operator's browser read it."""

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers.pop("Access-Control-Allow-Origin", None)
        return status_code, headers, chunk


class Flower(app.Flower):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.add_transform(_SameOrigin)

    def find_handler(self, request: Any, **keywords: Any) -> Any:
        found = super().find_handler(request, **keywords)
        if options.read_only and request.method == "POST" and issubclass(found.handler_class, BaseApiHandler):
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
        return found

    def start_http_server(self) -> int | None:
        """Listen, and return the port unless that is on a Unix socket."""
        if options.unix_socket:
            HTTPServer(self).add_socket(bind_unix_socket(options.unix_socket, mode=0o777))
            return None
        sockets = bind_sockets(options.port, options.address)
        HTTPServer(self, ssl_options=self.ssl_options, xheaders=options.xheaders).add_sockets(sockets)
        return int(sockets[0].getsockname()[1])

    def start(self) -> None:
        """Serve until `stop`."""
        self.events.start()
        self.started = True
        self.update_workers()
        self.io_loop.start()
