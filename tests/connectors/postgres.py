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


class PostgresServer:
    def __enter__(self):
        self.port, self._programs = free_port(), _programs()
        self._folder, self._server = tempfile.TemporaryDirectory(), None
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self._folder.name, user)
        self._quietly = {
            "user": user,
            "cwd": self._folder.name,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        options = ["--auth=trust", "--username=test", "--encoding=UTF8", "--no-locale", "--no-sync"]
        try:
            subprocess.run([self._programs / "initdb", "-D", "data", *options], check=True, **self._quietly)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        self._folder.cleanup()

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command = [self._programs / "postgres", "-D", "data", "-F", *address]
        self._server = subprocess.Popen(command, **self._quietly)
        wait_until(lambda: _accepts(self.port), what="PostgreSQL to start")

    def stop(self, how=signal.SIGINT):
        """By default it ends every session, as `pg_ctl restart` does."""
        if self._server:
            self._server.send_signal(how)
            self._server.wait()

    def restart(self):
        self.stop()
        self.start()


@contextmanager
def running_postgres():
    with PostgresServer() as server:
        yield server.port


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
