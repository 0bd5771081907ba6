import msgspec
from hypothesis import given
from hypothesis import strategies as st

from workfile_celery.store.abbreviations import abbreviate, expand

PIECES = st.sampled_from(['{"turns":[[', ",true,[", ',"value":', "\x0e", "\x1c", "é", "x" * 1400])
VALUES = st.recursive(
    st.booleans() | st.lists(PIECES, max_size=4).map("".join),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["turns", "value", "worker"]), inner),
    max_leaves=10,
)


@given(VALUES)
def test_any_json_comes_back_whole(value):
    json = msgspec.json.encode(value)
    assert expand(abbreviate(json)) == expand(json) == json


def test_stored_bytes_keep_their_meaning():
    assert expand(bytes(range(14, 29))) == (
        b'{"turns":[[,true,[{"type":"step_started","path":"{"type":"step_ended","path":"'
        b'{"type":"attempt_scheduled","path":"{"type":"attempt_claimed","path":"'
        b'{"type":"attempt_succeeded","path":"{"type":"scope_opened"{"type":"scope_ended"'
        b'","attempt":1","action":"","input":","binds":"result"},"worker":","value":'
    )
