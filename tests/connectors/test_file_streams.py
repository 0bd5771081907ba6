"""Files through http, email and the files connector."""

import gzip
import random
import tracemalloc
import zlib
from email import message_from_bytes, policy
from functools import partial

import pytest

from tests.connectors.server import HANG_UP, Send
from tests.connectors.support import Connected, failure
from tests.connectors.test_email import NOTE, connect, postbox  # noqa: F401
from workfile_celery.plan.typed import FileText
from workfile_celery.sdk import File, UnknownOutcome
from workfile_celery.testing import make_file, read_file
from workfile_connectors.email import mime
from workfile_connectors.files import files

NOISE = random.Random(1).randbytes(700_001)
GONE = FileText.of(File(_key="absent", name="gone.pdf", size=3, type="application/pdf"))


def file(content, name="a.bin", type=None):
    return FileText.of(make_file(content, name, type))


def content_of(value):
    return read_file(value.python())


def test_a_download_is_not_bound_by_the_size_of_a_reply(server, send):
    server.replies(Send(200, NOISE, {"Content-Type": "Image/PNG; charset=utf-8"}))
    got = send("download", url=f"{server.url}/a/caf%C3%A9.png?k=1", connection={"max_reply_bytes": 10})
    assert (got["file"].name, got["file"].size, got["file"].type) == ("café.png", len(NOISE), "image/png")
    assert (got["status"], content_of(got["file"])) == (200, NOISE)


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        ('attachment; filename="a; b.csv"', "a; b.csv"),
        ("attachment; filename=\"rates.csv\"; filename*=UTF-8''%E2%82%AC%20rates.csv", "€ rates.csv"),
        ('attachment; filename="../../.ssh/a.csv"', "a.csv"),
        ("attachment; filename*=UTF-8''a%0D%0Ab.csv", "a__b.csv"),
        ("attachment; filename=my report.csv", "my report.csv"),
        ("inline", "export.csv"),
        (";;*=", "export.csv"),
    ],
)
def test_a_download_is_named_by_its_reply(server, send, disposition, name):
    headers = {"Content-Disposition": disposition, "Content-Type": "application/octet-stream"}
    server.replies(Send(200, b"", headers))
    got = send("download", url=f"{server.url}/export.csv")["file"]
    assert (got.name, got.type, content_of(got)) == (name, "text/csv", b"")


@pytest.mark.parametrize(
    ("coding", "body"),
    [("gzip", gzip.compress(NOISE[:9]) + gzip.compress(NOISE[9:])), ("deflate", zlib.compress(NOISE)[2:-4])],
    ids=["gzip", "deflate"],
)
def test_a_download_follows_redirects_and_is_decompressed(server, send, coding, body):
    server.replies(Send(302, b"moved", {"Location": "/b.bin"}), Send(200, body, {"Content-Encoding": coding}))
    got = send("download")["file"]
    assert (got.name, content_of(got)) == ("b.bin", NOISE)


@pytest.mark.parametrize(
    ("reply", "code", "retryable"),
    [
        (Send(200, b"half", missing_bytes=4), "http.network", True),
        (Send(200, gzip.compress(b"x" * 900)[:-9], {"Content-Encoding": "gzip"}), "http.network", True),
        (Send(200, b"x", {"Content-Encoding": "br"}), "http.body", False),
        (Send(200, b"x", missing_bytes=1000), "http.too_large", False),
        (Send(200, gzip.compress(bytes(1001)), {"Content-Encoding": "gzip"}), "http.too_large", False),
        (Send(404, b"no"), "http.404", False),
        (Send(304), "http.304", False),
        (Send(503), "http.503", True),
    ],
)
def test_only_a_whole_success_becomes_a_file(server, send, reply, code, retryable):
    server.replies(reply)
    error = failure(partial(send, "download"), connection={"max_file_bytes": 1000})
    assert (error.code, error.retryable) == (code, retryable)


def test_a_post_gives_the_file_that_its_redirect_leads_to_or_is_in_doubt(server, send):
    server.replies(Send(303, headers={"Location": "/r.pdf"}), Send(200, b"%PDF"))
    assert content_of(send("post_download", json={"a": 1})["file"]) == b"%PDF"
    for script in (
        [Send(303, headers={"Location": "/r.pdf"}), Send(404)],
        [Send(200, b"%", missing_bytes=3)],
    ):
        server.replies(*script)
        with pytest.raises(UnknownOutcome):
            send("post_download", json={"a": 1})


def test_an_upload_has_the_files_type_and_length_and_is_sent_again_on_a_redirect(server, send):
    server.replies(Send(307, headers={"Location": "/b"}), Send(201))
    connection = {"headers": {"Content-Type": "application/json"}}
    assert send("put", body=file(NOISE, "a.pdf"), connection=connection)["status"] == 201
    assert [(r.body, r.headers["content-type"]) for r in server.requests] == [(NOISE, "application/pdf")] * 2
    assert "transfer-encoding" not in server.requests[0].headers


def test_files_in_a_form_are_its_parts_and_the_same_each_time(server, send):
    form = {"n": 1, "docs": [file(NOISE, 'a"b.pdf'), {"content": file(b"", "x.csv"), "filename": "y.txt"}]}
    send("post", form=form)
    send("post", form=form)
    first, second = server.requests
    head = f"Content-Type: {first.headers['content-type']}\r\n\r\n".encode()
    parts = message_from_bytes(head + first.body, policy=policy.HTTP).iter_parts()
    assert [(p.get_filename(), p.get_content_type(), p.get_payload(decode=True)) for p in parts] == [
        (None, "text/plain", b"1"),
        ("a%22b.pdf", "application/pdf", NOISE),
        ("y.txt", "text/csv", b""),
    ]
    assert first.body == second.body


def test_an_upload_is_in_doubt_only_once_it_was_sent(server, send):
    error = failure(partial(send, "post"), body=GONE)
    assert (type(error).__name__, error.code, server.requests) == ("ActionError", "blob.missing", [])
    server.replies(HANG_UP)
    with pytest.raises(UnknownOutcome):
        send("post", body=file(b"x"))


def test_a_small_reply_that_inflates_is_never_whole_in_memory(server, send, tmp_path):
    server.replies(Send(200, gzip.compress(bytes(30_000_000), 1), {"Content-Encoding": "gzip"}))
    disk = Connected(files, folder=str(tmp_path))
    send("head")
    tracemalloc.start()
    try:
        disk.write(path="a", content=send("download")["file"])
        assert disk.fetch(path="a")["file"].size == 30_000_000
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()


def test_the_files_connector_reads_a_file_as_it_reads_a_path(tmp_path):
    disk = Connected(files, folder=str(tmp_path), max_bytes=30)
    table = file("a;b\n1,5;x\n", "t.csv")
    assert disk.read_csv(path=table, types={"a": "number"})["rows"] == [{"a": 1.5, "b": "x"}]
    assert disk.read_jsonl(path=file('{"a": 1}\n'))["rows"] == [{"a": 1}]
    assert failure(disk.read, path=file(NOISE)).code == "files.too_large"
    assert disk.write(path="in/t.csv", content=table) == {"path": "in/t.csv", "size": 10}
    assert disk.fetch(path="in/t.csv")["file"] == table
    assert failure(disk.fetch, path="../t.csv").code == "files.path"
    assert failure(disk.write, path="in/t.csv", content=GONE).code == "blob.missing"
    assert [path.read_bytes() for path in (tmp_path / "in").iterdir()] == [b"a;b\n1,5;x\n"]


def test_files_are_attached_whole_and_the_announced_size_is_right(connect, postbox, monkeypatch):  # noqa: F811
    composed, compose = [], mime.compose
    monkeypatch.setattr(mime, "compose", lambda *given: composed.append(compose(*given)) or composed[0])
    named = {"filename": "é.txt", "content": file(b"", "x.csv")}
    connect()(**NOTE, attachments=[file(NOISE, "a.pdf"), {"filename": "b.txt", "content": "b"}, named])
    attached = postbox.message().iter_attachments()
    assert [(p.get_filename(), p.get_content_type(), p.get_payload(decode=True)) for p in attached] == [
        ("a.pdf", "application/pdf", NOISE),
        ("b.txt", "text/plain", b"b"),
        ("é.txt", "text/csv", b""),
    ]
    assert composed[0].size_bytes == len(postbox.envelopes[0].content)


def test_nothing_is_mailed_if_a_file_is_too_large_or_gone(connect, postbox):  # noqa: F811
    send = connect(max_message_bytes=900_000)
    assert failure(send, **NOTE, attachments=[file(NOISE)]).code == "email.too_large"
    assert failure(send, **NOTE, attachments=[GONE]).code == "blob.missing"
    assert postbox.envelopes == []
