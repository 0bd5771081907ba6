from __future__ import annotations

import enum
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta  # noqa: F401 (Some annotations below are text.)
from fractions import Fraction
from typing import Annotated, Any, Literal, NewType, NotRequired, Required, TypedDict  # noqa: F401

import pytest
import typing_extensions

from tests.sdk.support import bind
from workfile_celery.plan import types
from workfile_celery.plan.manifest import RetryPolicy
from workfile_celery.plan.types import INT, JSON, STRING, Field, Nullable, Object, Refined
from workfile_celery.sdk import LITERAL, SCHEMA_REGION, SENSITIVE, Connector, Region
from workfile_celery.sdk.connector import declarations_of

UserId = NewType("UserId", int)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Line(TypedDict):
    sku: str
    note: NotRequired[str]


class Patch(typing_extensions.TypedDict, total=False):
    id: Required[int]
    name: typing_extensions.ReadOnly[str]


@dataclass
class Order:
    id: int
    count: int = 1
    note: str | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


class Tree(TypedDict):
    children: list[Tree]


class Priced(TypedDict):
    price: Fraction


class Named(TypedDict):
    name: str


class Clashing(TypedDict):
    scopes: str


def taking(annotation):
    def act(ctx, value): ...

    act.__annotations__ = {"value": annotation}
    return act


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        ("str", "string"),
        ("bool", "bool"),
        ("float", "number"),
        ("int | float", "number"),
        ("UserId", "int"),
        ("datetime", "timestamp"),
        ("timedelta | None", "duration?"),
        ("Any", "json"),
        ("Any | None", "json"),
        ("str | int", "string or int"),
        ("list", "list[json]"),
        ("tuple[int, ...]", "list[int]"),
        ("dict[str, list[int | None]]", "map[list[int?]]"),
        ("Literal['a', 'b']", "enum[a, b]"),
        ("Literal['a', None]", "enum[a]?"),
        ("Literal['a'] | Colour | None", "enum[a, red, blue]?"),
        ("Literal[1, 2]", "int"),
        ("Annotated[int, 'a note']", "int"),
    ],
)
def test_an_annotation_maps_to_a_workflow_type(annotation, written):
    assert types.describe(bind(taking(annotation)).manifest.input.fields["value"].type) == written


def test_a_signature_gives_required_defaulted_and_optional_arguments():
    def act(ctx, a: int, b: timedelta = timedelta(hours=1), c: str | None = None, *, from_: int = 2): ...

    manifest = bind(act).manifest
    assert manifest.input == Object(
        {
            "a": Field(INT, required=True),
            "b": Field(types.DURATION, default="PT1H"),
            "c": Field(Nullable(STRING)),
            "from": Field(INT, default=2),
        },
        closed=True,
    )
    assert (manifest.name, manifest.output, manifest.safe_to_repeat) == ("shop.act", types.NULL, False)


def test_qualifiers_are_seen_inside_string_annotations():
    def act(ctx, line: Line) -> Patch: ...

    manifest = bind(act).manifest
    line = Object({"sku": Field(STRING, True), "note": Field(STRING)}, closed=True)
    assert manifest.input.fields["line"].type == line
    assert manifest.output == Object({"id": Field(INT, True), "name": Field(STRING)})


def test_a_dataclass_has_defaults_as_an_input_and_every_field_as_an_output():
    def act(ctx, order: Order) -> Order: ...

    manifest = bind(act).manifest
    assert manifest.input.fields["order"].type.fields == {
        "id": Field(INT, True),
        "count": Field(INT, default=1),
        "note": Field(Nullable(STRING)),
        "token": Field(STRING),
    }
    assert [member.required for member in manifest.output.fields.values()] == [True] * 4


def test_markers_give_sensitive_fields_regions_and_literal_inputs():
    def act(
        ctx, sql: Annotated[str, LITERAL], key: Annotated[str, SENSITIVE], own: Annotated[Any, Region("own")]
    ) -> list[Annotated[Any, SCHEMA_REGION]]: ...

    manifest = bind(act).manifest
    assert {name: member.type for name, member in manifest.input.fields.items()} == {
        "sql": STRING,
        "key": Refined(STRING, sensitive=True),
        "own": types.Region("own"),
        "schema": Nullable(STRING),
    }
    assert manifest.output == types.ListOf(types.Region(types.SCHEMA_REGION))
    assert manifest.literal_inputs == ("sql", "schema")


def test_options_reach_the_manifest_and_the_function_is_unchanged():
    shop = Connector("shop", version="2.0.0")

    def act(ctx, key: str): ...

    retry = {"attempts": 3, "backoff": "fixed", "initial": "1s", "max": timedelta(minutes=1)}
    keyed = {"idempotency": "keyed", "idempotency_input": "key"}
    assert shop.action(name="pay", retry=retry, scopes=["pay"], queue="slow", **keyed)(act) is act
    assert shop.action(act) is act
    actions = declarations_of(shop).manifest().actions
    pay = actions["pay"]
    assert list(actions) == ["pay", "act"]
    assert pay.retry == RetryPolicy(3, "fixed", 1000, 60_000)
    assert (pay.version, pay.scopes, pay.queue, pay.idempotency_input) == ("2.0.0", ("pay",), "slow", "key")


def test_triggers_have_manifests():
    shop = Connector("shop")
    shop.event("paid", payload=Order, binding="order")
    shop.trigger("any", kind="event", config=Named, event_name_field="name")
    paid, named = declarations_of(shop).triggers.values()
    assert (paid.name, paid.kind, paid.binding, paid.config) == (
        "shop.paid",
        "event",
        "order",
        Object(closed=True),
    )
    assert not paid.payload.closed and paid.payload.fields["count"] == Field(INT, default=1)
    assert (named.event_name_field, named.payload) == ("name", JSON)


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ("set[int]", r"value: set\[int\] cannot be mapped"),
        ("tuple[int, str]", "cannot be mapped"),
        ("list[Priced]", "value: in Priced, price: Fraction cannot be mapped"),
        ("dict[int, str]", "keys of a map are str"),
        ("Tree", "Tree refers to itself"),
        ("Literal['a', 1]", "all strings or all integers"),
        ("Missing", "'Missing' is not defined"),
        ("Annotated[int, Region('x')]", "a Region marks Any"),
        ("list[Annotated[str, LITERAL]]", "LITERAL marks a whole parameter"),
    ],
)
def test_an_annotation_that_cannot_be_mapped_is_an_error_at_declaration(annotation, cause):
    with pytest.raises(TypeError, match=f"Cannot declare shop.act: .*{cause}"):
        bind(taking(annotation))


def no_context(amount: int): ...
def unannotated(ctx, amount): ...
def variadic(ctx, **rest: int): ...
def wrong_default(ctx, amount: int = "1"): ...
def null_default(ctx, amount: int = None): ...  # noqa: RUF013
def plain(ctx, amount: int): ...


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (no_context, {}, "first parameter must be `ctx"),
        (unannotated, {}, "amount: it needs an annotation"),
        (variadic, {}, "one by one"),
        (wrong_default, {}, "its default must be an int"),
        (null_default, {}, r"needs `\| None`"),
        (plain, {"effect": "pure"}, "effect must be one of read, write"),
        (plain, {"idempotency": "keyed"}, "go together"),
        (plain, {"idempotency": "keyed", "idempotency_input": "amount"}, "must name a str parameter"),
        (plain, {"retry": {"backoff": "fixed"}}, "needs both initial and max"),
        (plain, {"retry": {"attempts": 0}}, "positive integer"),
        (plain, {"retry": {"max": "soon"}}, "not a duration"),
        (plain, {"retry": {"tries": 2}}, "keys are among"),
        (plain, {"scopes": "pay"}, "list of strings"),
        (plain, {"queue": "a b"}, "queue may hold only"),
        (plain, {"name": "a.b"}, "its name must be a letter"),
    ],
)
def test_a_faulty_action_is_an_error_at_declaration(function, options, cause):
    with pytest.raises(TypeError, match=cause):
        bind(function, **options)


def test_a_faulty_connector_is_an_error_at_declaration():
    shop = Connector("shop")
    shop.action(plain)
    for declare, cause in [
        (lambda: Connector("wf"), "reserved"),
        (lambda: Connector("a", connection=dict), "must be a TypedDict"),
        (lambda: Connector("a", connection=Clashing), "cannot be named scopes"),
        (lambda: shop.event("plain"), "declared twice"),
        (lambda: shop.event("paid", binding="run"), "reserved"),
        (lambda: shop.trigger("paid", kind="event", event_name_field="name"), "event_name_field"),
    ]:
        with pytest.raises(TypeError, match=cause):
            declare()


def test_a_check_sees_python_values_and_none_of_the_wrong_type():
    def act(ctx, wait: timedelta, count: int): ...

    action = bind(act, check=lambda literals: [(name, value) for name, value in literals.items()])
    objections = action.inputs.objections({"wait": "90s", "count": "x", "other": 1})
    assert list(objections) == [("wait", timedelta(seconds=90))]


def test_importing_the_sdk_loads_nothing_heavy():
    heavy = {"celery", "kombu", "redis", "pydantic", "asyncio", "jsonschema", "httpx"}
    script = f"import sys, workfile_celery.sdk; print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
