import hashlib
import json
import random

import pytest
from jsonschema import Draft202012Validator
from msgspec.structs import replace

from tests.engine.workflows import Writer
from tests.support.world import compile_plan
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import nodes, types
from workfile_celery.plan.canonical import canonical_json, declares_sensitive, digest, json_schema, read_plan
from workfile_celery.plan.expressions import Const, MakeMap
from workfile_celery.plan.manifest import RetryPolicy
from workfile_celery.plan.workflow import Plan, Source, Workflow

TEXT = """
    steps:
      - a: {shop.add: {n: "{{ 1 + 2 }}"}}
      - p: {wf.parallel: {x: []}}
      - c: {wf.call: ./c.yaml}"""
CALLEE = "{initial: s, states: {s: {next: [goto: t]}, t: {final: true}}}"


def plan_of(value):
    body = nodes.Sequence(id="", steps=(nodes.Compute(id="v", value=Const(value)),), result=MakeMap({}))
    return Plan(1, Source("workfile", "1"), Workflow("w", body, types.Object()))


def printed(plan):
    return json.loads(canonical_json(plan))


@pytest.fixture(scope="module")
def real_plans():
    writers = [Writer(random.Random(seed)) for seed in range(8)]
    return [compile_plan(TEXT, {"c.yaml": CALLEE}), *(compile_plan(w.workflow(), w.files) for w in writers)]


def test_the_canonical_form_never_changes():
    """Stored runs are pinned to digests. If this fails, a release could not find its predecessor's plans."""
    text = (
        '{"plan_format":1,"source":{"format":"workfile","revision":"1"},"workflow":{"body":{"id":"",'
        '"node":"sequence","result":{"members":{},"op":"map"},"steps":[{"id":"v","node":"compute","value":'
        '{"op":"const","value":{"a":[1.5,null,9007199254740993],"é":"\\n"}}}]},"name":"w",'
        '"result":{"type":"object"}}}'
    ).encode()
    plan = plan_of({"é": "\n", "a": [1.5, None, 9007199254740993]})
    assert canonical_json(plan) == text
    assert digest(plan) == "sha256:" + hashlib.sha256(text).hexdigest()


def test_a_default_that_is_spelled_out_changes_nothing():
    action = nodes.Action(id="a", action="x.y", arguments=MakeMap({}))
    assert canonical_json(replace(action, retry=RetryPolicy(attempts=1), undo=())) == canonical_json(action)


def test_values_that_only_python_finds_equal_have_different_digests():
    assert len({digest(plan_of(value)) for value in (1, 1.0, True, "1", 0, False, None, [], {})}) == 9


def test_a_default_of_null_is_not_the_absence_of_one():
    assert canonical_json(types.Field(types.JSON, default=None)) != canonical_json(types.Field(types.JSON))


def test_real_plans_read_back_as_they_were(real_plans):
    for plan in real_plans:
        assert (read_plan(printed(plan)), digest(read_plan(printed(plan)))) == (plan, digest(plan))


def test_the_json_schema_accepts_real_plans_and_refuses_an_unknown_node(real_plans):
    Draft202012Validator.check_schema(json_schema())
    validator = Draft202012Validator(json_schema())
    # Generated plans are slow to validate, so only the smaller ones are.
    for plan in sorted(real_plans, key=lambda plan: len(canonical_json(plan)))[:4]:
        validator.validate(printed(plan))
    assert not validator.is_valid(json.loads(canonical_json(plan_of(1)).replace(b'"compute"', b'"exec"')))


@pytest.mark.parametrize(
    ("old", "new", "mentions"),
    [
        ('"node":"parallel"', '"node":"exec"', "exec"),
        ('"op":"apply"', '"op":"eval"', "eval"),
        ('"operation":"add"', '"operation":"system"', "system"),
        ('"operation":"add"', '"operation":"len"', "operands"),
        ('"type":"int"', '"type":"money"', "money"),
        ('"id":"a"', '"id":"a","priority":1', "priority"),
        ('"id":"a"', '"id":"a","retry":{"attempts":0}', "attempts"),
        ('"id":"a"', '"id":"p"', "distinct"),
        ('"id":"a"', '"id":"a.b"', "identifiers"),
        ('"x":[]', '"(undo)":[]', "identifiers"),
        ('"action":"shop.add"', '"action":"shop.other"', "not pinned"),
        ('"callee":"', '"callee":"x', "not pinned"),
        ('"goto":"t"', '"goto":"s"', "digest"),
        ('"plan_format":2', '"plan_format":0', "positive"),
        ('"plan_format":2', '"plan_format":true', "plan_format"),
        ('"plan_format":2,', "", "plan_format"),
    ],
)
def test_anything_unknown_missing_or_dangling_is_refused(real_plans, old, new, mentions):
    text = canonical_json(real_plans[0]).decode()
    assert old in text
    with pytest.raises(WorkfileError, match=mentions) as refusal:
        read_plan(json.loads(text.replace(old, new, 1)))
    assert refusal.value.code == "document.structure"


def test_a_transition_to_nowhere_is_refused():
    text = canonical_json(compile_plan(CALLEE)).replace(b'"goto":"t"', b'"goto":"u"')
    with pytest.raises(WorkfileError, match="no state u"):
        read_plan(json.loads(text))


@pytest.mark.parametrize("data", [None, [], "plan", {}])
def test_what_is_no_plan_at_all_is_refused(data):
    with pytest.raises(WorkfileError, match="not a valid plan"):
        read_plan(data)


def test_a_later_format_is_unsupported_rather_than_invalid():
    with pytest.raises(WorkfileError) as refusal:
        read_plan({"plan_format": 3, "something": "new"})
    assert refusal.value.code == "unsupported.format"


def test_a_sensitive_declaration_is_found_in_a_callee_or_a_manifest():
    callee = {"c.yaml": "{inputs: {t: {type: string, sensitive: true}}, steps: []}"}
    assert declares_sensitive(compile_plan(TEXT, callee))
    assert declares_sensitive(compile_plan("steps: [l: {shop.login: null}]"))
    assert not declares_sensitive(compile_plan(TEXT, {"c.yaml": CALLEE}))
