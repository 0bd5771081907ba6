"""One JSON Schema for a project's Workfiles and their test files."""

import json
from typing import Final, get_args

from workfile_celery.authoring import workflow_schema
from workfile_celery.authoring.operations_schema import operations
from workfile_celery.authoring.schema_parts import (
    ANY,
    DURATION,
    FLAG,
    MAP,
    TEXT,
    Schema,
    about,
    closed,
    list_of,
    map_of,
    one_of,
    one_or_many,
    ref,
)
from workfile_celery.project import Project
from workfile_celery.testing import cases, reading

_ANSWER: Final = {
    "returns": about("The action's result."),
    "fails": about("The code of a definite failure.", TEXT),
    "unknown": about("Why the attempt has no definite result.", one_of(*get_args(cases.Doubt))),
    "hangs": about("It never answers.", {"const": True}),
    "queued": about("No worker takes it up.", {"const": True}),
    "takes": about("The virtual time until the answer.", DURATION),
    "message": TEXT,
    "details": ANY,
    "retryable": FLAG,
    "retry_after": DURATION,
}
_MOMENT: Final = {
    "at": about("The time since the start, or a timestamp.", DURATION),
    "event": about("The name of an event to publish.", TEXT),
    "payload": ANY,
    "link": about("A link to follow, as WAIT.NAME.", TEXT),
    "cancel": {"const": True},
    "resolve": about("A held step, to settle with `value`, `retry` or `fail`.", TEXT),
    "value": ANY,
    "retry": {"const": True},
    "fail": {"const": True},
    "expect": ref("expect"),
}
_OUTCOME: Final = one_of(*cases.STEP_OUTCOMES)
_EXPECT: Final = {
    "status": one_of(*cases.STATUSES),
    "outputs": about("The whole result of the run."),
    "error": closed(dict.fromkeys(reading.ERROR_KEYS, ANY)),
    "steps": map_of({"anyOf": [_OUTCOME, closed({"outcome": _OUTCOME, "value": ANY})]}),
    "calls": about("For a step or an action: a count, or the arguments of each call.", MAP),
    "elapsed": DURATION,
}
_CASE: Final = {
    "name": TEXT,
    "inputs": ANY,
    "entry": about("The trigger entry, if there are several.", TEXT),
    "payload": about("The event that starts the run."),
    "dry_run": FLAG,
    "start": about("When the run starts.", TEXT | {"examples": [cases.DEFAULT_START]}),
    "run_id": TEXT,
    "mocks": ref("mocks"),
    "timeline": list_of(closed(_MOMENT, ["at"])),
    "until": about("When to stop the clock.", DURATION),
    "expect": ref("expect"),
}
_TESTS: Final = {
    "workflow": about("The file to test, if it is not the one that this is named after.", TEXT),
    "mocks": ref("mocks"),
    "tests": list_of(closed(_CASE, ["name"], extensions=True)),
}
_A_TEST: Final = {"anyOf": [{"required": [key]} for key in ("tests", "mocks")]}
_OF_ANOTHER_FORMAT: Final = {"anyOf": [{"required": [key]} for key in ("document", "do", "key", "plan")]}


def editor_schema(project: Project) -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Workfile",
        "if": _A_TEST,
        "then": closed(_TESTS, ["tests"], extensions=True),
        "else": {"if": _OF_ANOTHER_FORMAT, "else": workflow_schema.WORKFLOW},
        "definitions": {
            **workflow_schema.definitions(list(operations(project))),
            "mocks": about(
                "By step or by action: an answer, or one for each call.", map_of(one_or_many(closed(_ANSWER)))
            ),
            "expect": closed(_EXPECT),
        },
    }


def editor_schema_text(project: Project) -> str:
    return json.dumps(editor_schema(project), indent=1) + "\n"
