"""Flower, on this deployment's broker. Left to itself it would open to every network without a password."""

import ipaddress
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from flower import command, urls
from tornado.options import Error as OptionError
from tornado.options import options

from workfile_celery.cli.flower_app import Flower
from workfile_celery.errors import WorkfileError
from workfile_celery.project.settings import Settings, drop_empty
from workfile_celery.worker.app import control_app

_DEFAULTS: Final = {
    "address": "127.0.0.1",
    # A task's keywords are its workflow, step path and attempt.
    "tasks_columns": "name,kwargs,state,received,runtime,worker,uuid",
    # A task that is revoked there is sent again under the same id, so its run would stall for hours.
    "read_only": True,
    # A worker has a new name each time that it starts.
    "purge_offline_workers": 3600,
}


def run_flower(
    settings: Settings, host: str | None, port: int | None, on_ready: Callable[[str], None]
) -> None:
    """Until SIGTERM or SIGINT. `on_ready` gets the address."""
    configure(host, port)
    # Tornado logs every request, and the queries of Flower's tables are long.
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    app = control_app(settings)
    flower = Flower(capp=app, options=options, **urls.settings)
    try:
        bound = flower.start_http_server()
    except OSError as error:
        message = f"Cannot listen on {options.address} port {options.port}: {error.strerror}."
        raise WorkfileError("server.listen", message) from None
    if options.enable_events:
        # Flower's own first request for them comes only after 5 s.
        flower.io_loop.add_callback(flower.events.on_enable_events)
    flower.io_loop.add_callback(on_ready, _url(bound))
    for stopping in (signal.SIGTERM, signal.SIGINT):
        flower.io_loop.asyncio_loop.add_signal_handler(stopping, flower.stop)
    flower.start()


def configure(host: str | None, port: int | None) -> None:
    """Flower's own variables and flowerconfig.py override the defaults, and the arguments override those."""
    drop_empty("FLOWER_")
    # Without this, Tornado would set up a log of its own.
    chosen: dict[str, Any] = {**_DEFAULTS, "logging": "none"}
    for name, value in chosen.items():
        setattr(options, name, value)
    try:
        command.apply_env_options()
        command.apply_options("flower", [])
        command.extract_settings()
    except (ValueError, OptionError, OSError, SyntaxError, SystemExit) as error:
        message = f"A FLOWER_ variable, or {options.conf}, is not valid ({type(error).__name__})."
        raise WorkfileError("project.settings", message) from None
    options.address = options.address if host is None else host
    options.port = options.port if port is None else port
    _check_access()


def _check_access() -> None:
    if not all(
        user and password for user, _, password in (c.partition(":") for c in options.basic_auth or ())
    ):
        raise WorkfileError(
            "project.settings", "FLOWER_BASIC_AUTH must be USER:PASSWORD, or several by commas."
        )
    if options.basic_auth or options.auth or (_is_loopback(options.address) and not options.unix_socket):
        return
    where = options.unix_socket or options.address or "every network"
    raise WorkfileError(
        "usage",
        f"Flower would be open to anyone on {where}. Set FLOWER_BASIC_AUTH=USER:PASSWORD, or use loopback.",
    )


def _is_loopback(host: str) -> bool:
    with suppress(OSError, ValueError):
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM) if host else []
        return bool(found) and all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
    return False


def _url(port: int | None) -> str:
    if options.unix_socket:
        return f"unix:{options.unix_socket}"
    host = f"[{options.address}]" if ":" in options.address else options.address or "0.0.0.0"
    prefix = f"/{options.url_prefix.strip('/')}" if options.url_prefix else ""
    return f"{'https' if options.certfile else 'http'}://{host}:{port}{prefix}"
