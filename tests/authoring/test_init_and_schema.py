import json
import os
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from tests.support.forking import run_forked
from tests.support.paths import CHECKOUT
from workfile_celery.authoring.schema import editor_schema
from workfile_celery.formats.yaml import load_data
from workfile_celery.plan.limits import Limits
from workfile_celery.project import load_project
from workfile_celery.testing import reading

ROOT = CHECKOUT


def read(text):
    return load_data(text, "text", Limits())


def test_a_new_project_validates_and_its_tests_reach_every_step(empty):
    written = empty.cli("init", "my shöp", "--json").json["files"]
    assert sorted(written) == sorted(map(str, Path("my shöp").glob("*.*")))
    assert empty.cli("test", "--fail-unreached").code == 0


def test_init_replaces_nothing_and_writes_nothing_if_it_would(empty):
    empty.write("shop.py", "mine")
    done = empty.cli("init", "--json")
    assert (done.code, done.json["error"]["code"]) == (2, "project.exists")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"shop.py": "mine"}
    assert empty.cli("init", "shop.py/inner").code == 2


@pytest.fixture
def editor(empty):
    empty.cli("init")
    printed = empty.cli("schema").out
    assert printed == Path("workfile.schema.json").read_text()
    return Draft7Validator(json.loads(printed))


def test_the_schema_is_one_and_knows_every_key_of_a_test(editor):
    Draft7Validator.check_schema(editor.schema)
    file = editor.schema["then"]["properties"]
    case, definitions = file["tests"]["items"]["properties"], editor.schema["definitions"]
    assert (set(file), set(case)) == (set(reading.FILE_KEYS), set(reading.CASE_KEYS))
    assert set(definitions["expect"]["properties"]) == set(reading.EXPECT_KEYS)
    for kinds, schema in (
        (reading.MOMENTS, case["timeline"]["items"]),
        (reading.ANSWERS, definitions["mocks"]["additionalProperties"]["else"]),
    ):
        assert set(schema["properties"]) == {key for kind, keys in kinds.items() for key in (kind, *keys)}


def test_the_schema_finds_nothing_in_a_new_project(editor):
    for name in ("order.yaml", "order.test.yaml"):
        assert [error.message for error in editor.iter_errors(read(Path(name).read_text()))] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", sorted(ROOT.glob("examples/*/workfile.toml")), ids=lambda path: path.parent.name
)
def test_the_schema_finds_nothing_in_the_examples(config):
    # In a process of its own, since an example may set Django up.
    editor = Draft7Validator(
        json.loads(run_forked(["schema"], config.parent, dict(os.environ), "", 60).stdout)
    )
    for path in config.parent.glob("*.yaml"):
        assert [error.message for error in editor.iter_errors(read(path.read_bytes()))] == [], path


def test_the_schema_finds_nothing_in_files_that_use_every_construct(empty):
    schema = editor_schema(load_project())
    # They use connectors of the compiler's tests.
    definitions = schema["definitions"]
    subscription = definitions["state"]["properties"]["on"]["additionalProperties"]
    for part in (subscription, *(definitions[name] for name in ("step", "entry", "with_a_trigger"))):
        part["patternProperties"][r"^shop\."] = {}
    for name in ("everything.yaml", "every_state.yaml"):
        document = read((ROOT / "tests/formats" / name).read_bytes())
        assert [error.message for error in Draft7Validator(schema).iter_errors(document)] == []


def test_the_schema_finds_mistakes(editor):
    steps = [
        "{shop.shipp: {order: a}}",
        "{shop.ship: {}}",
        "{shop.ship: {order: a, ordr: a}}",
        "{shop.ship: {order: a}, retri: {}}",
        "{shop.ship: {order: a}, retry: {backoff: linear}}",
        "{shop.ship: {order: a}, undo: [{b: {shop.refund: null}}]}",
        "{shop.charge: {cents: 5}}",
        "{shop.charge: {cents: many}, idempotency_key: k}",
        "{wf.for_each: x, steps: []}",
        "{wf.wait: {for: 1s}, retry: {}}",
    ]
    texts = [f"steps: [{{a: {step}}}]" for step in steps]
    texts += ["stepps: []", "on: {event.received: {nam: x}}", "tests: [{name: a, mocks: {a: {return: 1}}}]"]
    assert [text for text in texts if editor.is_valid(read(text))] == []
