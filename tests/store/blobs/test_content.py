import hashlib
import os
import random

import pytest

from tests.store.blobs.support import blobs_under
from tests.support.fleet import SECRET_KEY
from workfile_celery import WorkfileError
from workfile_celery.store.blobs import cipher, notes
from workfile_celery.store.blobs.content import Blobs
from workfile_celery.store.blobs.folder import Folder
from workfile_celery.store.keyring import Keyring

CHUNK = cipher.CHUNK_BYTES
STORED_CHUNK = CHUNK + cipher.TAG_BYTES
BLOCK = 64 * CHUNK


def write(blobs, content, *, sensitive=False, piece=100_000):
    with blobs.writer(None, sensitive) as writer:
        for at in range(0, len(content), piece):
            writer.write(content[at : at + piece])
    return writer.key


def refusal(call):
    with pytest.raises(WorkfileError) as raised:
        call()
    return raised.value.code


@pytest.mark.parametrize("sensitive", [False, True])
@pytest.mark.parametrize("size", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, BLOCK, 2 * BLOCK + 7])
def test_content_is_read_back_whole_and_from_any_place(tmp_path, size, sensitive):
    blobs, chance = Blobs.in_folder(tmp_path), random.Random(size)
    content = chance.randbytes(size)
    name = write(blobs, content, sensitive=sensitive)
    assert (blobs.size(name), notes.is_sealed(name)) == (size, sensitive)
    with blobs.open(name) as stream:
        assert stream.read() == content
        for start in [chance.randint(0, size) for _ in range(4)] + [size + 5]:
            stream.seek(start)
            assert stream.read(2 * CHUNK) == content[start : start + 2 * CHUNK]


@pytest.mark.parametrize("sensitive", [False, True])
def test_the_same_content_is_stored_once_however_it_is_cut(tmp_path, sensitive):
    blobs, content = Blobs.in_folder(tmp_path), os.urandom(200_000)
    name = write(blobs, content, sensitive=sensitive)
    [path] = blobs_under(tmp_path)
    written = path.stat().st_ino
    assert write(blobs, content, sensitive=sensitive, piece=777) == name
    assert [each.stat().st_ino for each in blobs_under(tmp_path)] == [written]


def test_a_block_that_raises_stores_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), Blobs.in_folder(tmp_path).writer(None) as writer:
        writer.write(b"half")
        writer.write(bytes(1 // 0))
    assert list(tmp_path.iterdir()) == []


def test_content_is_on_disk_before_it_has_its_name_and_the_name_before_it_is_returned(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, blobs_under(tmp_path)))
    )
    write(Blobs.in_folder(tmp_path), b"a payment")
    [path] = blobs_under(tmp_path)
    assert (path.stat().st_ino, []) in synced
    for folder in path.parents[:4]:
        assert (folder.stat().st_ino, [path]) in synced


def test_sensitive_content_and_its_name_tell_nothing_without_the_key(tmp_path):
    content = b"pin 4711 " * 1000
    ours, theirs = (Blobs(Folder(str(tmp_path), "n"), Keyring(key)) for key in (SECRET_KEY, "k" * 32))
    name = write(ours, content, sensitive=True)
    assert b"4711" not in blobs_under(tmp_path)[0].read_bytes()
    assert hashlib.sha256(content).hexdigest()[:12] not in name
    assert write(theirs, content, sensitive=True) != name
    assert refusal(lambda: theirs.open(name)) == "deployment.secret_key"
    keyless = Blobs(Folder(str(tmp_path), "n"), Keyring(None))
    assert refusal(lambda: keyless.open(name)) == "deployment.secret_key"
    assert refusal(lambda: keyless.writer(None, True)) == "deployment.secret_key"


def swapped(stored):
    first, second = cipher.HEADER_BYTES, cipher.HEADER_BYTES + STORED_CHUNK
    return (
        stored[:first]
        + stored[second:][:STORED_CHUNK]
        + stored[first:second]
        + stored[second + STORED_CHUNK :]
    )


@pytest.mark.parametrize("sensitive", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored[:-9] + bytes([stored[-9] ^ 1]) + stored[-8:],
        lambda stored: stored[: cipher.HEADER_BYTES + 2 * STORED_CHUNK],
        lambda stored: stored[: cipher.HEADER_BYTES],
        lambda stored: stored[: cipher.HEADER_BYTES + 2 * STORED_CHUNK + 3],
        lambda stored: stored + b"more",
        lambda _: b"",
        swapped,
    ],
)
def test_damage_is_noticed(tmp_path, damage, sensitive):
    blobs = Blobs.in_folder(tmp_path)
    name = write(blobs, os.urandom(3 * CHUNK), sensitive=sensitive)
    [path] = blobs_under(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert refusal(lambda: blobs.open(name).read()) == "blob.corrupt"


def test_one_encrypted_blob_cannot_stand_in_for_another(tmp_path):
    blobs = Blobs.in_folder(tmp_path)
    for content in (b"pay 10", b"pay 99"):
        write(blobs, content, sensitive=True)
    first, second = blobs_under(tmp_path)
    first.write_bytes(second.read_bytes())
    assert refusal(lambda: blobs.open(first.name).read()) == "deployment.secret_key"


def test_writing_mends_a_blob_that_was_cut_short(tmp_path):
    blobs = Blobs.in_folder(tmp_path)
    name = write(blobs, b"the whole of it")
    blobs_under(tmp_path)[0].write_bytes(b"the")
    assert blobs.get(write(blobs, b"the whole of it")) == blobs.get(name) == b"the whole of it"


@pytest.mark.parametrize("name", ["", "../outside", "p" + "0" * 64])
def test_a_name_that_was_never_given_is_missing(tmp_path, name):
    (tmp_path / "outside").write_text("not a blob")
    assert refusal(lambda: Blobs.in_folder(tmp_path).open(name)) == "blob.missing"


def test_a_url_is_shown_without_its_login():
    folder = Folder("nonesuch://user:hunter2@host/path?token=hunter2", "n")
    with pytest.raises(WorkfileError, match="nonesuch://host/path") as raised:
        folder.size("x")
    assert raised.value.code == "blob.unconfigured"
    assert "hunter2" not in raised.value.message


def test_a_reader_goes_on_when_its_blob_is_encrypted_again(tmp_path):
    blobs, content = Blobs.in_folder(tmp_path), os.urandom(BLOCK + 10)
    with blobs.open(write(blobs, content, sensitive=True)) as stream:
        start = stream.read(5)
        blobs_under(tmp_path)[0].unlink()
        write(blobs, content, sensitive=True)
        assert start + stream.read() == content
