"""The digest of a plan, and plans as a source format."""

import json
import random
from pathlib import Path

import pytest

from tests.formats.checks import CONNECTION, RESOLUTION, STRUCTURE, compiled, refused, steps, valid, warnings
from tests.support.catalog import MemoryCatalog, action, connectors
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.yaml import load_data
from workfile_celery.plan.canonical import canonical_json, digest
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.manifest import ConnectionInfo

SAMPLES = sorted(Path(__file__).parent.glob("every*.yaml"))
NOW = steps("n: {time.now: null}")


def shuffled(value, generator):
    if isinstance(value, dict):
        return {key: shuffled(value[key], generator) for key in generator.sample(list(value), len(value))}
    return [shuffled(item, generator) for item in value] if isinstance(value, list) else value


def printed(plan, /, **changes):
    return json.dumps({"digest": digest(plan), "plan": json.loads(canonical_json(plan))} | changes, indent=2)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_layout_comments_and_key_order_do_not_change_the_digest(sample):
    data = load_data(sample.read_bytes(), sample.name, Limits())
    layouts = [json.dumps(shuffled(data, random.Random(seed))) for seed in range(8)]
    assert {digest(valid(text)) for text in layouts} == {digest(valid(sample.read_bytes()))}


def test_a_change_of_meaning_changes_the_digest():
    assert len({digest(valid(steps(f"a: {value}"))) for value in ("1", "1.0", "true", "'1'", "[1]")}) == 5


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_printed_plan_compiles_to_itself(sample):
    plan = valid(sample.read_bytes())
    for text in (printed(plan), canonical_json(plan), "# as YAML\n" + printed(plan)):
        assert digest(valid(text, path="other.json")) == digest(plan)


def test_a_plan_may_be_larger_and_deeper_than_its_source_may():
    limits = Limits(definition_bytes=100, definition_depth=4)
    assert valid(printed(valid(NOW, limits=limits)), limits=limits).workflow.name == "flow"


def test_an_edited_plan_is_refused():
    text = printed(valid(NOW))
    refused(STRUCTURE, text.replace('"flow"', '"other"'), "digest")
    refused(STRUCTURE, text.replace('"node": "action"', '"node": "shell"'), "not a valid plan")
    refused(STRUCTURE, printed(valid(NOW), plan=5), "not a valid plan")
    refused(STRUCTURE, printed(valid(NOW), note="x"), "`note`")
    refused("unsupported.format", text.replace('"plan_format": 2', '"plan_format": 3'))


def test_a_plan_s_actions_and_triggers_must_exist_here():
    catalog = MemoryCatalog(connectors(action("time.today")))
    refused(RESOLUTION, printed(valid(NOW)), "`time.now`", catalog=catalog)
    refused(
        RESOLUTION, printed(valid("on: {shop.ticket: null}\nsteps: []")), "`shop.ticket`", catalog=catalog
    )


def test_a_changed_action_is_warned_of():
    catalog = MemoryCatalog(connectors(action("time.now")))
    assert warnings(printed(valid(NOW)), catalog=catalog) == ["warning.manifest_changed"]


@pytest.mark.parametrize("step", ["q: {crm.query: {sql: x}}", "w: {wf.wait_for: {crm.changed: null}}"])
def test_a_plan_s_connections_must_exist_here(step):
    text = printed(valid(steps(step), catalog=MemoryCatalog(configured=[ConnectionInfo("eu", "crm")])))
    refused(CONNECTION, text, "`eu`", catalog=MemoryCatalog(configured=[ConnectionInfo("us", "crm")]))


def test_a_plan_for_an_implicit_connection_does_not_take_a_configured_one():
    refused(
        CONNECTION, printed(valid(NOW)), catalog=MemoryCatalog(configured=[ConnectionInfo("clock", "time")])
    )


def test_a_broken_connector_is_a_diagnostic():
    def broken(_literals):
        raise WorkfileError("project.connector", "The check of time.now failed.")

    report = compiled(NOW, catalog=MemoryCatalog(checks={"time.now": broken}))
    assert [(found.code, found.message) for found in report.diagnostics] == [
        (RESOLUTION, "The check of time.now failed.")
    ]
