"""A private PostgreSQL server on loopback, and a relay that can lose its replies."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.connectors.support import free_port
from tests.support.waiting import wait_until


def _programs():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        pytest.fail(
            "These tests need PostgreSQL's initdb and postgres. On Debian: apt-get install postgresql"
        )
    return Path(found).resolve().parent


@contextmanager
def running_postgres():
    programs, port = _programs(), free_port()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        options = ["--auth=trust", "--username=test", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", "-D", "data", *options], check=True, **quietly)
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(command, **quietly) as server:
            try:
                wait_until(lambda: _accepts(port), what="PostgreSQL to start")
                yield port
            finally:
                server.send_signal(signal.SIGQUIT)


def url_of(port):
    return f"postgresql://test@127.0.0.1:{port}/postgres?sslmode=disable"


def _accepts(port):
    with suppress(psycopg.OperationalError), psycopg.connect(url_of(port)):
        return True


@contextmanager
def relay_losing_reply_to(text, port):
    """Relays one connection, and closes it once the server has answered the request that holds `text`."""

    def relay():
        client, _ = listener.accept()
        with client, socket.create_connection(("127.0.0.1", port)) as server:
            doomed = threading.Event()
            threading.Thread(target=forward, args=[client, server, doomed], daemon=True).start()
            while (reply := server.recv(65536)) and not doomed.is_set():
                client.sendall(reply)
            client.shutdown(socket.SHUT_RDWR)
            server.shutdown(socket.SHUT_RDWR)

    def forward(client, server, doomed):
        with suppress(OSError):
            while request := client.recv(65536):
                if text in request:
                    doomed.set()
                server.sendall(request)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield listener.getsockname()[1]
