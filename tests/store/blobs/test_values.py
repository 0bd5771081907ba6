from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.blobs.support import THRESHOLD, blobs_under, large
from tests.support.fleet import SECRET_KEY
from workfile_celery import WorkfileError
from workfile_celery.engine.inputs import AttemptFailed, AttemptSucceeded, Input
from workfile_celery.plan.files import File
from workfile_celery.plan.typed import FileText, typed
from workfile_celery.plan.unloaded import Unloaded, loaded, opened
from workfile_celery.plan.values import WITHHELD, Secret
from workfile_celery.store.blobs import notes
from workfile_celery.store.blobs.content import Blobs
from workfile_celery.store.blobs.values import bytes_outside
from workfile_celery.store.codec import Codec
from workfile_celery.store.compression import compress, decompress

LAZY = {AttemptSucceeded: ("value",)}
NO_BLOBS = Codec(SECRET_KEY)


def codec_in(folder):
    codec = Codec(NO_BLOBS.keyring)
    codec.use(Blobs.in_folder(folder), THRESHOLD)
    return codec


def result(value):
    return AttemptSucceeded("step", 1, value)


def unpack(codec, packed, **options):
    return codec.unpack(packed.data, Input, packed.sealed, **options)


def spelt(value):
    """So that types and secrets are compared too."""
    if isinstance(value, dict):
        return [(name, spelt(member)) for name, member in value.items()]
    if isinstance(value, list):
        return [spelt(item) for item in value]
    return ("secret", spelt(value.value)) if isinstance(value, Secret) else (type(value), value)


LOOKALIKES = ["\x01blob 5 p" + "0" * 64, "\x02refs p" + "0" * 64 + "\x02", {"$withheld": "0:0", "in": 1}]
scalars = st.sampled_from(
    [None, True, 2**70, 0.5, typed(Decimal("19.90")), "é", large(1), large(2), *LOOKALIKES]
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from("abc"), inner)
        | inner.map(Secret)
        | inner.map(lambda item: [item] * 20)
    ),
    max_leaves=4,
)


@settings(max_examples=50)
@given(value=values)
def test_any_value_comes_back_as_it_would_have_from_redis(tmp_path_factory, value):
    codec = codec_in(tmp_path_factory.getbasetemp() / "any-value")
    packed, inline = codec.pack(result(value)), NO_BLOBS.pack(result(value))
    assert spelt(unpack(codec, packed).value) == spelt(value)
    assert spelt(codec.unpack(packed.data, Input).value) == spelt(NO_BLOBS.unpack(inline.data, Input).value)
    assert large(1).encode() not in packed.data and len(packed.sealed) < 4 * THRESHOLD
    lazily = unpack(codec, packed, lazy=LAZY)
    again = codec.pack(lazily)
    assert spelt(loaded(lazily.value)) == spelt(unpack(codec, again).value) == spelt(value)
    assert notes.blobs_in(again.data, with_secrets=True) == notes.blobs_in(packed.data, with_secrets=True)
    assert bytes_outside(packed.data) == packed.outside


def test_a_small_value_is_stored_as_without_a_blob_store(tmp_path):
    record = result({"text": "x" * (THRESHOLD - 100), "odd": LOOKALIKES})
    assert codec_in(tmp_path).pack(result(LOOKALIKES)).data == NO_BLOBS.pack(result(LOOKALIKES)).data
    assert notes.blobs_in(NO_BLOBS.pack(record).data) == set()
    assert list(tmp_path.iterdir()) == []


def test_values_that_share_a_large_member_share_its_blob(tmp_path):
    codec = codec_in(tmp_path)
    for value in ({"status": 200, "body": large(1)}, {"to": "a", "parts": [large(1)]}, large(1)):
        codec.pack(result(value))
    assert len(blobs_under(tmp_path)) == 1


def test_only_the_member_that_is_read_is_fetched(tmp_path):
    codec = codec_in(tmp_path)
    packed = codec.pack(result({"status": 200, "body": large(1)}))
    details = codec.pack(AttemptFailed("step", 1, "x.y", "", large(2)))
    assert unpack(codec, details, lazy=LAZY).details == large(2)
    for path in blobs_under(tmp_path):
        path.unlink()
    members = opened(unpack(codec, packed, lazy=LAZY).value)
    assert members["status"] == 200 and isinstance(members["body"], Unloaded)
    with pytest.raises(WorkfileError, match="is not in the blob store"):
        members["body"].load()


def test_secrets_have_an_encrypted_blob_that_a_reader_without_them_does_not_need(tmp_path):
    codec = codec_in(tmp_path)
    packed = codec.pack(result([{"n": n, "pin": Secret(f"pin-{n}")} for n in range(300)]))
    encrypted, plain = blobs_under(tmp_path)
    assert b"pin-" not in encrypted.read_bytes() + plain.read_bytes() + packed.data + packed.sealed
    assert notes.blobs_in(packed.data) == {plain.name}
    encrypted.unlink()
    assert codec.unpack(packed.data, Input).value[299] == {"n": 299, "pin": WITHHELD}


@pytest.mark.parametrize("padding", [[], list(range(2000))], ids=["in Redis", "in a blob"])
def test_a_record_notes_the_files_in_it_wherever_they_are(tmp_path, padding):
    names = [kind + "1" * 64 for kind in "pe"]
    plain, hidden = (FileText.of(File(_key=name, name="a b", size=1, type="text/csv")) for name in names)
    data = codec_in(tmp_path).pack(result([*padding, plain, Secret({"file": hidden})])).data
    assert notes.blobs_in(data) & set(names) == {names[0]}
    assert notes.blobs_in(data, with_secrets=True) >= set(names)


def test_a_deflated_snapshot_keeps_its_note_where_lua_finds_it():
    note = notes.note_of(["p" + "1" * 64])
    data = b'{"state":"' + b"x" * 300_000 + b'"}' + note
    assert compress(data).endswith(note) and len(compress(data)) < 10_000
    assert decompress(compress(data)) == data


def test_a_process_without_the_blob_store_says_so(tmp_path):
    packed = codec_in(tmp_path).pack(result(large(1)))
    with pytest.raises(WorkfileError, match="WORKFILE_BLOB_URL") as raised:
        unpack(NO_BLOBS, packed)
    assert raised.value.code == "blob.unconfigured"


def test_a_value_that_cannot_be_stored_stays_in_its_record(tmp_path):
    (tmp_path / "blobs").write_text("a file is in the way")
    packed = codec_in(tmp_path).pack(result([large(1), Secret(large(2))]))
    assert unpack(NO_BLOBS, packed).value == [large(1), Secret(large(2))]
