import pytest
from hypothesis import given
from hypothesis import strategies as st

from workfile_celery import WorkfileError
from workfile_celery.engine.inputs import AttemptSucceeded, Input
from workfile_celery.plan.values import WITHHELD, Secret, equal
from workfile_celery.store.codec import Codec, seal_of

CODEC = Codec("k" * 32)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
JSON = st.recursive(SCALARS, lambda part: st.lists(part) | st.dictionaries(st.text(), part), max_leaves=10)


def result(value):
    return AttemptSucceeded("a", 1, value)


@given(JSON, JSON)
def test_any_value_comes_back_exactly_beside_a_secret(plain, hidden):
    packed = CODEC.pack(result([plain, Secret(hidden)]))
    assert equal(CODEC.unpack(packed.data, Input, packed.sealed).value, [plain, Secret(hidden)])
    assert equal(CODEC.unpack(packed.data, Input).value, [plain, WITHHELD])


def test_data_that_looks_like_a_marker_stays_data():
    earlier = seal_of(CODEC.pack(result(Secret("x"))).data)
    forged = [{"$withheld": True}, {"$withheld": f"{earlier}:0"}]
    packed = CODEC.pack(result([*forged, Secret("x")]))
    assert CODEC.unpack(packed.data, Input, packed.sealed).value[:2] == forged


def test_sealed_values_open_only_with_their_key_and_their_record():
    first, second = (CODEC.pack(result(Secret("open sesame"))) for _ in range(2))
    assert b"sesame" not in first.data + first.sealed
    for codec, sealed in (
        (Codec("j" * 32), first.sealed),
        (Codec(None), first.sealed),
        (CODEC, second.sealed),
    ):
        with pytest.raises(WorkfileError, match="WORKFILE_SECRET_KEY"):
            codec.unpack(first.data, Input, sealed)


def test_a_withheld_value_cannot_be_stored():
    with pytest.raises(TypeError):
        CODEC.pack(result(WITHHELD))


@pytest.mark.parametrize("data", [b'{"type":"from_the_future"}', b'{"type":"run_started","new_field":1}'])
def test_a_record_of_a_later_release_is_refused(data):
    with pytest.raises(WorkfileError) as refusal:
        CODEC.unpack(data, Input)
    assert refusal.value.code == "unsupported.format"
