import errno
import http.client
import smtplib
import socket
import sqlite3
import ssl

import httpx
import pytest
import redis

from workfile_celery.sdk.faults import is_connection_fault


def library_error(module, name):
    return type(name, (Exception,), {"__module__": module})()


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        BrokenPipeError(),
        ConnectionResetError(),
        OSError(errno.EHOSTUNREACH, "No route"),
        socket.gaierror(),
        ssl.SSLEOFError(),
        http.client.IncompleteRead(b""),
        smtplib.SMTPServerDisconnected(),
        httpx.ReadTimeout(""),
        httpx.ReadError(""),
        httpx.RemoteProtocolError(""),
        redis.ConnectionError(),
        library_error("requests.exceptions", "ChunkedEncodingError"),
        library_error("urllib3.exceptions", "ProtocolError"),
        library_error("aiohttp.client_exceptions", "ServerDisconnectedError"),
        library_error("psycopg", "OperationalError"),
    ],
    ids=repr,
)
def test_timeouts_and_broken_connections_are_faults_wherever_they_are_in_a_chain(error):
    caused, during = ValueError(), ValueError()
    caused.__cause__ = error
    during.__context__, during.__suppress_context__ = error, True
    assert all(map(is_connection_fault, [error, caused, during, ExceptionGroup("", [KeyError(), caused])]))


@pytest.mark.parametrize(
    "error",
    [ValueError("timeout"), FileNotFoundError(), sqlite3.OperationalError(), httpx.InvalidURL("")],
    ids=repr,
)
def test_other_errors_are_not_even_in_a_chain_that_loops(error):
    error.__context__ = KeyError()
    error.__context__.__cause__ = error
    assert not is_connection_fault(error)
