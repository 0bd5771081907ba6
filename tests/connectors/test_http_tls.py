from tests.connectors.server import Send, Server
from tests.connectors.support import Connected, failure
from workfile_connectors.http import http


def test_https_works_with_a_trusted_certificate_and_reuses_its_connection(tls):
    with Server(tls) as server:
        server.replies(Send(201, {"id": 1}))
        api = Connected(http, base_url=server.url, bearer="token")
        assert [api.post(url="/orders", json={"n": n})["body"] for n in (1, 2)] == [{"id": 1}] * 2
    first, second = server.requests
    assert (first.headers["authorization"], first.body) == ("Bearer token", b'{"n":1}')
    assert first.client_port == second.client_port


def test_nothing_is_sent_to_a_server_whose_certificate_is_not_trusted(tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with Server(tls) as server:
        error = failure(Connected(http).post, url=server.url)
    assert (error.code, server.requests) == ("http.connect", [])
    assert "certificate" in error.message
