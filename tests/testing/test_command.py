"""`workfile test` as a command, and under pytest."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.paths import CHECKOUT

EXAMPLES = CHECKOUT / "examples"
FLOW = """
inputs: {big: {type: bool, default: false}}
steps:
  - price: {shop.price: null, undo: [{back: {shop.note: null}}]}
  - review: {shop.note: null, when: inputs.big}
outputs: {price: "{{ price }}"}
"""
TESTS = """
mocks: {price: {returns: 5}}
tests:
  - name: is cheap
    expect: {outputs: {price: 5}}
  - name: "is <dear> \\e[31m"
    expect:
      outputs: {price: 6}
"""


@pytest.fixture
def tested(project):
    project.write("flow.yaml", FLOW.replace("shop.price: null", "shop.price: {sku: a}"))
    project.write("flow.test.yaml", TESTS)
    return project


def test_a_failure_is_shown_at_its_line_with_what_happened(tested):
    done = tested.cli("test")
    assert done.code == 1
    assert "flow.test.yaml:7:24: test.expectation outputs.price is 5, not 6." in done.out
    assert "0s  price: attempt 1 of shop.price returns" in done.out
    assert ("\x1b" in done.out, done.err.startswith("1 passed, 1 failed")) == (False, True)


def test_steps_that_no_test_reached_are_listed_and_can_fail_the_command(tested):
    assert tested.cli("test", "--json").json["coverage"] == [
        {"workflow": "flow.yaml", "steps": 3, "unreached": ["price.(undo).back", "review"]}
    ]
    assert [tested.cli("test", "-k", "CHEAP", *more).code for more in ([], ["--fail-unreached"])] == [0, 1]


def test_a_callees_steps_count_as_reached_by_its_callers_tests(tested):
    tested.write("outer.yaml", "steps: [{c: {wf.call: flow, with: {big: true}}}]")
    tested.write("outer.test.yaml", "tests: [{name: calls, mocks: {c.price: {returns: 1}}}]")
    assert [each["unreached"] for each in tested.cli("test", "--json").json["coverage"]] == [
        ["price.(undo).back"],
        [],
    ]


def test_junit_has_passes_failures_and_invalid_files(tested):
    tested.write("orphan.test.yaml", "tests: [{name: a}]")
    assert tested.cli("test", "--junit", "out/report.xml").code == 2
    root = ElementTree.parse("out/report.xml").getroot()
    assert [root.get(total) for total in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [(case.get("name"), [problem.tag for problem in case]) for case in root.iter("testcase")] == [
        ("is cheap", []),
        ("is <dear> \\x1b[31m", ["failure"]),
        ("(file)", ["error"]),
    ]


def test_a_workflows_path_selects_the_tests_beside_it(tested):
    tested.write("flow.more.test.yml", "tests: [{name: more, mocks: {price: {returns: 1}}}]")
    tested.write("flower.yaml", "steps: []")
    tested.write("flower.test.yaml", "tests: [{name: other}]")
    tested.write("deep/any.test.json", {"workflow": "../flower.yaml", "tests": [{"name": "far"}]})
    tested.write(".venv/x.test.yaml", "not a test")

    def files(*paths):
        return sorted({test["file"] for test in tested.cli("test", *paths, "--json").json["tests"]})

    assert files("flow.yaml") == ["flow.more.test.yml", "flow.test.yaml"]
    assert (files("deep"), len(files())) == (["deep/any.test.json"], 4)


@pytest.mark.parametrize("arguments", [["-k", "nothing"], ["missing.yaml"], ["shop.py"], ["empty"]])
def test_running_no_test_is_a_refusal_and_not_a_pass(tested, arguments):
    (tested.root / "empty").mkdir()
    done = tested.cli("test", *arguments, "--json")
    assert (done.code, done.json["error"]["code"]) == (2, "test.not_found")


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "It is empty"),
        ("tests: []", "is empty"),
        ("tests: [{name: a}, {name: a}]", "Another test is named"),
        ("tests: [5]", "must be a map"),
        ("workflow: flw.yaml\ntests: [{name: a}]", "Did you mean `flow.yaml`?"),
    ],
)
def test_a_faulty_file_is_refused_by_test_and_by_validate(tested, text, part):
    tested.write("flow.test.yaml", text)
    done, validated = tested.cli("test"), tested.cli("validate", "flow.test.yaml")
    assert (done.code, validated.code, part in done.out, part in validated.out) == (2, 1, True, True)


def test_a_fault_in_the_workflow_is_reported_in_the_workflows_file(tested):
    tested.write("flow.yaml", "steps: [{a: {shop.prise: null}}]")
    assert tested.cli("test").out.startswith("flow.yaml:1:14: document.resolution")


def test_deploying_a_folder_passes_over_tests_and_the_editors_schema(empty):
    from workfile_celery.client.deployments import plans_to_deploy
    from workfile_celery.client.session import Session

    empty.cli("init")
    for paths in ([Path()], sorted(Path().glob("*.yaml"))):
        assert [each.plan.workflow.name for each in plans_to_deploy(Session(), paths)] == ["order"]


# The Django example would set Django up in this process for good, so it is tested in one of its own.
@pytest.mark.parametrize(
    "example", sorted({path.parent.name for path in EXAMPLES.glob("*/workfile.toml")} - {"django_shop"})
)
def test_every_workflow_of_every_example_has_tests_that_pass(empty, example):
    from workfile_celery.project import load_project

    done = empty.cli("test", EXAMPLES / example, "--json")
    assert done.code == 0, empty.cli("test", EXAMPLES / example).out
    project = load_project(EXAMPLES / example)
    valid = [path for path in project.catalog.workflow_files() if _is_workflow(project, path)]
    assert sorted(each["workflow"] for each in done.json["coverage"]) == sorted(map(str, valid))


def _is_workflow(project, path):
    from workfile_celery.project.workflow_files import check_file

    return check_file(project, path).plan is not None


@pytest.mark.slow
def test_pytest_has_the_fixture_and_collects_a_projects_test_files(tested):
    tested.write(
        "test_flow.py",
        """
        def test_price(workfile):
            assert workfile.run("flow.yaml", mocks={"price": lambda sku: len(sku)}).outputs == {"price": 1}
        """,
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "workfile"]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert "1 failed, 2 passed" in done.stdout, done.stdout + done.stderr
    assert "outputs.price is 5, not 6." in done.stdout
