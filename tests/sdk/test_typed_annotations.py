from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib.metadata import entry_points
from typing import Annotated, Any
from uuid import UUID

import pydantic
import pytest
from kombu.utils import json as celery_json

from tests.sdk.support import bind, context
from tests.system.typed_values.till import ROW
from workfile_celery.plan import canonical, types
from workfile_celery.plan.conform import conformer
from workfile_celery.plan.typed import to_python
from workfile_celery.sdk import AS_JSON, ActionError, as_json
from workfile_celery.sdk.connector import declarations_of
from workfile_celery.sdk.plain import to_plain
from workfile_celery.sdk.shapes import shape_of
from workfile_celery.sdk.task_values import task_arguments

ID = ROW["id"]


@dataclass
class Line:
    price: Decimal
    due: date | None = None


class Invoice(pydantic.BaseModel):
    id: UUID
    total: Decimal = pydantic.Field(decimal_places=2)


def loaded(annotation, given):
    shape = shape_of(annotation, "input")
    return shape.load(conformer(shape.type)(to_plain(given)))


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (Any, ROW | {"span": timedelta(seconds=1)}),
        (list[Line], [Line(Decimal("1.10"), date(2026, 1, 1))]),
        (Invoice, Invoice(id=ID, total=Decimal("1.10"))),
        *((str | UUID, given) for given in (ID, str(ID))),
        *((Decimal | int | float, given) for given in (Decimal("1.10"), 1.1, 1)),
        (time, time(9)),
        (bytes, b"\xff"),
    ],
)
def test_a_value_arrives_as_it_left(annotation, given):
    assert repr(loaded(annotation, given)) == repr(given)


def test_an_annotation_converts_text_and_can_ask_for_it():
    assert loaded(dict[str, Decimal], {"a": "1.10", "b": 1}) == {"a": Decimal("1.10"), "b": Decimal(1)}
    assert type(loaded(str, ID)) is str
    text = loaded(Annotated[dict[str, Any], AS_JSON], ROW)
    assert (text, set(map(type, text.values()))) == (as_json(ROW), {str})


def test_a_default_keeps_its_type_though_a_manifest_is_json():
    def quote(ctx, rate: Decimal = Decimal("0.190"), anything: Any = ID) -> Any:
        return [rate, anything]

    action = bind(quote)
    assert b'"default":"0.190"' in canonical.canonical_json(action.manifest)
    result = action.call(context(), conformer(action.manifest.input)({}))
    assert repr(to_python(result)) == repr([Decimal("0.190"), ID])


def test_celerys_json_hands_a_task_what_it_was_given():
    sent = celery_json.loads(celery_json.dumps(task_arguments(ROW | {"span": timedelta(hours=1)}, "json")))
    assert repr(sent) == repr(ROW | {"span": "PT1H"})


def test_another_serializer_gets_text_for_what_it_cannot_carry():
    given = {"a": [Decimal("1.10"), ID], "at": datetime(2026, 1, 1, tzinfo=UTC)}
    assert task_arguments(given, "msgpack") == given | {"a": ["1.10", str(ID)]}
    assert task_arguments(given, "pickle") == given


def test_data_that_looks_like_one_of_celerys_envelopes_is_not_sent():
    with pytest.raises(ActionError, match="__type__"):
        task_arguments({"a": [{"__type__": "decimal", "__value__": "1"}]}, "json")
    near = {"a": {"__type__": "decimal", "__value__": "1", "other": 1}}
    assert celery_json.loads(celery_json.dumps(task_arguments(near, "json"))) == near


def test_a_built_in_action_that_takes_any_data_takes_it_as_json_unless_it_knows_the_types():
    knows_types = {"event.emit.payload", "event.publish.event", "notify.send.data", "notify.digest.data"}
    wanting = set()
    for point in entry_points(group="workfile.connectors"):
        if point.name in ("sql", "files") or not point.value.startswith("workfile_"):
            continue
        for action in declarations_of(point.load()).actions.values():
            for name, shape in action.inputs.shape.members.items():
                holds_json = any(isinstance(part, types.Json) for part in canonical.parts(shape.type))
                if holds_json and "UUID(" in repr(shape.load(conformer(shape.type)(with_an_id(shape.type)))):
                    wanting.add(f"{action.manifest.name}.{name}")
    assert wanting == knows_types


def with_an_id(declared):
    """A value of the type, with a uuid wherever any JSON may stand."""
    match declared:
        case types.Json():
            return to_plain(ID)
        case types.Refined(any_of=(first, *_)) | types.Refined(inner=first) | types.Nullable(inner=first):
            return with_an_id(first)
        case types.ListOf():
            return [with_an_id(declared.item)]
        case types.MapOf():
            return {"a": with_an_id(declared.value)}
        case types.Object():
            return {name: with_an_id(field.type) for name, field in declared.fields.items()}
    return types.placeholder(declared)
