import pytest

from workfile_celery.plan.values import Secret
from workfile_celery.store.codec import Codec, seal_of
from workfile_celery.store.compression import compress, decompress


@pytest.mark.parametrize("token", ["plain", Secret("sealed")])
def test_a_large_record_shrinks_keeps_its_seal_in_front_and_comes_back_whole(token):
    data = Codec("k" * 32).pack({"token": token, "items": ["zebra"] * 100_000}).data
    stored = compress(data)
    assert len(stored) < len(data) / 10
    assert seal_of(stored) == seal_of(data)
    assert decompress(stored) == data


def test_a_small_record_is_stored_as_it_is():
    assert compress(b'{"z":1}') == decompress(b'{"z":1}') == b'{"z":1}'
