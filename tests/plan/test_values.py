import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workfile_celery.plan import values
from workfile_celery.plan.values import WITHHELD, Fault, Secret, ValueWithheld

SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, -0.0, 1.5, "1", "", 2**53, 2**53 + 1, float(2**53)])
JSON = st.recursive(
    SCALARS,
    lambda part: st.lists(part, max_size=2) | st.dictionaries(st.sampled_from("ab"), part),
    max_leaves=3,
)


def test_a_secret_is_neither_printed_nor_encoded():
    value = {"a": [Secret("hush")]}
    assert "hush" not in f"{value} {value['a'][0]} {value['a'][0]!r}"
    for encode in (json.dumps, msgspec.json.encode):
        with pytest.raises(TypeError):
            encode(value)


def test_secrets_are_revealed_or_concealed_at_any_depth():
    value = {"a": [1, Secret({"b": Secret(2)})], "c": None}
    assert values.reveal(value) == {"a": [1, {"b": 2}], "c": None}
    assert values.conceal([value, WITHHELD]) == [
        {"a": [1, {"$withheld": True}], "c": None},
        {"$withheld": True},
    ]
    assert values.is_sensitive(value)


def test_data_that_looks_like_the_marker_is_only_data():
    assert not values.is_sensitive({"$withheld": True})


def test_a_withheld_value_cannot_be_revealed():
    with pytest.raises(ValueWithheld):
        values.reveal({"a": [WITHHELD]})


@pytest.mark.parametrize(("path", "found"), [("a.b", 1), ("a", {"b": 1}), ("a.b.c", None), ("x.y", None)])
def test_a_member_is_found_through_secrets(path, found):
    assert values.member_at({"a": Secret({"b": 1}), "gone": WITHHELD}, path) == found


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        *((1, 1.0, True), (1, True, False), (0, None, False), (1, "1", False), ([1], [True], False)),
        *(({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, True), ({"a": None}, {}, False), ([], {}, False)),
        (2**53 + 1, float(2**53), False),
    ],
)
def test_equality_is_jsons(left, right, same):
    assert values.equal(left, right) is same


@given(JSON, JSON)
def test_two_values_share_an_identity_exactly_when_they_are_equal(left, right):
    assert (values.identity(left) == values.identity(right)) == values.equal(left, right)


@pytest.mark.parametrize("value", ["x" * 1000, "é" * 500, Secret("x" * 1000), {"k" * 1000: 1}, [10**999]])
def test_size_is_close_to_that_of_the_json(value):
    values.check_size(value, 1050)
    with pytest.raises(Fault, match=r"limits\.value_bytes") as refusal:
        values.check_size(value, 950)
    assert refusal.value.code == "flow.limit"


def test_an_enormous_value_of_shared_parts_is_refused_without_being_walked():
    value = [0]
    for _ in range(90):
        value = [value, value]
    with pytest.raises(Fault, match="larger"):
        values.check_size(value, 10_000)


def test_depth_is_bounded():
    value = 0
    for _ in range(values.MAX_DEPTH):
        value = [value]
    values.check_size(value, 10_000)
    with pytest.raises(Fault, match="nested"):
        values.check_size([value], 10_000)
