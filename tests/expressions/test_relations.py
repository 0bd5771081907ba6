import pytest

from tests.support.expressions import PRIORITY, USER
from workfile_celery.expressions.environment import Environment
from workfile_celery.expressions.relations import (
    UNKNOWN,
    assignable,
    fit,
    join,
    join_all,
    member_type,
    type_size,
)
from workfile_celery.plan.types import (
    BOOL,
    INT,
    JSON,
    NEVER,
    NULL,
    NUMBER,
    STRING,
    TIMESTAMP,
    Enum,
    Field,
    ListOf,
    MapOf,
    Object,
    Refined,
    nullable,
    object_of,
)


def exactly(**members):
    return Object(object_of(members).fields, closed=True)


def doubled(leaf, times):
    for _ in range(times):
        leaf = exactly(left=leaf, right=leaf)
    return leaf


@pytest.mark.parametrize(
    ("source", "target", "needs_check"),
    [
        (INT, NUMBER, False),
        (PRIORITY, STRING, False),
        (Enum(("low",)), PRIORITY, False),
        (NULL, nullable(INT), False),
        (nullable(INT), nullable(NUMBER), False),
        (nullable(USER), JSON, False),
        (ListOf(NEVER), ListOf(USER), False),
        (exactly(name=STRING, team=INT), USER, False),
        (exactly(a=INT, b=NUMBER), MapOf(NUMBER), False),
        (exactly(), Object({"by": Field(Refined(INT), default=1)}), False),
        (UNKNOWN, INT, False),
        (JSON, INT, True),
        (ListOf(JSON), ListOf(INT), True),
        (MapOf(JSON), USER, True),
        (exactly(name=STRING, age=nullable(INT)), USER, True),
        (object_of({"name": STRING}), USER, True),
        (object_of({"a": INT}), MapOf(INT), True),
        (object_of({"a": INT}), exactly(a=INT), True),
    ],
)
def test_an_assignable_type_says_whether_a_run_must_check_it(source, target, needs_check):
    assert fit(source, target) is needs_check


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (NUMBER, INT),
        (BOOL, INT),
        (STRING, PRIORITY),
        (PRIORITY, Enum(("low",))),
        (TIMESTAMP, STRING),
        (nullable(INT), INT),
        (ListOf(nullable(INT)), ListOf(INT)),
        (exactly(), USER),
        (exactly(name=nullable(STRING)), USER),
        (exactly(name=STRING, age=NULL), USER),
        (exactly(by=nullable(INT)), Object({"by": Field(INT, default=1)})),
        (USER, object_of({"age": nullable(INT)})),
        (exactly(a=INT, b=INT), exactly(a=INT)),
        (exactly(a=INT, b=STRING), MapOf(INT)),
        (MapOf(STRING), USER),
    ],
)
def test_other_types_are_not_assignable(source, target):
    assert not assignable(source, target)


@pytest.mark.parametrize(
    ("a", "b", "joined"),
    [
        (INT, NUMBER, NUMBER),
        (PRIORITY, STRING, STRING),
        (INT, NULL, nullable(INT)),
        (NULL, NULL, NULL),
        (nullable(INT), JSON, JSON),
        (ListOf(NEVER), ListOf(INT), ListOf(INT)),
        (MapOf(INT), exactly(a=NUMBER), MapOf(NUMBER)),
        (nullable(INT), UNKNOWN, UNKNOWN),
        (INT, STRING, None),
        (TIMESTAMP, STRING, None),
        (ListOf(INT), ListOf(BOOL), None),
        (exactly(a=INT), exactly(a=STRING), None),
        (MapOf(STRING), USER, None),
    ],
)
def test_joins_are_the_same_both_ways(a, b, joined):
    assert join(a, b) == join(b, a) == joined


def test_enums_and_object_keys_unite():
    assert join(PRIORITY, Enum(("low", "none"))) == Enum(("high", "low", "none"))
    joined = join(exactly(a=INT, b=INT), exactly(b=NUMBER, c=BOOL))
    assert [member_type(joined, name) for name in "abcd"] == [nullable(INT), NUMBER, nullable(BOOL), None]


def test_json_absorbs_types_that_would_not_join_each_other():
    assert join_all([INT, STRING, JSON]) == JSON
    assert join_all([INT, INT, NUMBER, NULL, STRING]) is None


def test_many_different_objects_join():
    assert len(join_all(exactly(**{f"k{index}": INT}) for index in range(20_001)).fields) == 20_001


def test_shared_parts_are_visited_once():
    narrow, wide = doubled(INT, 60), doubled(NUMBER, 60)
    assert [assignable(narrow, wide), assignable(wide, narrow)] == [True, False]
    assert [type_size(join(narrow, wide), limit) for limit in (1000, 2**62)] == [1001, 2**61 - 1]


def test_a_type_that_is_too_deep_counts_as_too_large():
    deep = INT
    for _ in range(5000):
        deep = ListOf(deep)
    assert type_size(deep, 10**6) == 10**6 + 1


def test_an_environment_is_unchanged_by_what_is_built_on_it():
    environments = [Environment()]
    for index in range(5000):
        environments.append(environments[-1].bind(f"s{index}", INT))
    assert environments[70].names() == [f"s{index}" for index in range(70)]
    assert [environments[70].lookup("s70"), environments[-1].lookup("s70")] == [None, INT]
