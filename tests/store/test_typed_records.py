import json
from datetime import timedelta

import msgspec
import pytest

from tests.system.typed_values.till import ROW
from workfile_celery.engine.inputs import AttemptSucceeded, Event
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.type_notes import apply_type_notes, with_type_notes
from workfile_celery.plan.typed import Numeral, to_python
from workfile_celery.plan.values import Secret, reveal
from workfile_celery.sdk.plain import to_plain
from workfile_celery.store.codec import Codec

CODEC = Codec("a key for tests")
PYTHON = ROW | {"span": timedelta(days=-1, microseconds=1)}
VALUE = to_plain(PYTHON)


def stored(payload):
    packed = CODEC.pack(Event("e", payload))
    return CODEC.unpack(packed.data, Event, packed.sealed).payload


@pytest.mark.parametrize("payload", [[VALUE, VALUE], [VALUE, Secret(VALUE)]], ids=["plain", "sealed"])
def test_every_type_comes_back(payload):
    assert repr(to_python(reveal(stored(payload)))) == repr([PYTHON, PYTHON])


def test_a_numeral_keeps_its_digits():
    assert stored([Numeral("19.90")])[0].digits == "19.90"


def test_a_record_without_them_is_plain_json():
    assert json.loads(CODEC.pack(Event("e", {"a": "19.90"})).data) == {"name": "e", "payload": {"a": "19.90"}}


def test_no_data_can_forge_a_type():
    mark = CODEC.pack(VALUE["price"]).data.decode()
    texts = [mark, mark.strip('"'), json.dumps(mark), "\\u0001decimal 1", "decimal 1"]
    forged = [*texts, dict.fromkeys(texts, 1), {"types": [{"at": ["payload", 0], "type": "decimal"}]}]
    for beside in (None, VALUE["price"], Secret(forged)):
        assert repr(to_python(stored([*forged, beside])[:-1])) == repr(forged)
    line = with_type_notes(Event("e", forged))
    apply_type_notes(line)
    assert repr(to_python(line["payload"])) == repr(forged)


def test_a_type_of_a_later_release_is_refused():
    with pytest.raises(WorkfileError) as refusal:
        CODEC.unpack(CODEC.pack(Event("e", VALUE)).data.replace(b"decimal", b"money"), Event)
    assert refusal.value.code == "unsupported.format"


def test_a_line_of_history_notes_the_types_beside_the_data():
    line = json.loads(msgspec.json.encode(with_type_notes(AttemptSucceeded("a", 1, [VALUE, Secret(VALUE)]))))
    assert (line["value"][0]["price"], line["value"][1]) == ("19.90", {"$withheld": True})
    apply_type_notes(line)
    assert repr(to_python(line["value"][0])) == repr(PYTHON)


@pytest.mark.parametrize(
    "notes",
    [
        7,
        [{"at": [], "type": "date"}],
        [{"at": ["b"], "type": "date"}],
        [{"at": ["a"], "type": "money"}],
        [{"at": ["a"], "type": "date"}],
        [{"at": ["a"], "type": "decimal"}],
        [{"at": ["a"], "type": "numeric"}],
        [{"at": ["a"], "type": "numeral", "as": "nan"}],
    ],
)
def test_a_note_that_does_not_fit_is_refused(notes):
    with pytest.raises(ValueError):
        apply_type_notes({"a": "1e999999999", "types": notes})
