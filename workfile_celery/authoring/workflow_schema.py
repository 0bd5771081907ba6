"""The shape of a Workfile. It never refuses a valid one; names and types are left to the compiler."""

from collections.abc import Sequence
from typing import Final

from workfile_celery.authoring.operations_schema import Operation
from workfile_celery.authoring.schema_parts import (
    ANY,
    CONDITION,
    COUNT,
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
    when_it_has,
)
from workfile_celery.formats.workfile.constraints import SHARED_KEYWORDS
from workfile_celery.formats.workfile.steps import ACTION, CONSTRUCTS
from workfile_celery.plan.manifest import ActionManifest, TriggerManifest
from workfile_celery.plan.workflow import TOP_PRIORITY

_STEPS: Final = ref("steps")
_RECOVERY: Final = one_of("compensate", "hold", "none")
_FAIL_OR_CONTINUE: Final = one_of("fail", "continue")
_TYPE: Final = TEXT | {"examples": ["string", "int", "number", "bool", "timestamp", "duration", "json"]}
_TRANSITION: Final = {"goto": about("The next state.", TEXT), "into": about("Its `accepts`.", MAP)}
_RETRY: Final = closed(
    {
        "attempts": COUNT,
        "backoff": one_of("none", "fixed", "exponential"),
        "initial": DURATION,
        "max": DURATION,
        "honor_retry_after": FLAG,
    }
)
_LINK: Final = closed(
    {
        "payload": about("The event's payload. The values of `match` are added to it."),
        "label": about("The text of its page's button.", TEXT),
        "prompt": about("What its page asks.", TEXT),
        "expires": about("How long it works, if it is to end before its wait.", DURATION),
    }
)
_STEP_KEYS: Final = {
    "when": about("The step is skipped unless this is true.", CONDITION),
    "timeout": about("Bounds each attempt of an action, or the whole of a construct.", DURATION),
    "retry": about("How often a retryable failure is tried again.", _RETRY),
    "idempotency_key": about("Sent with every attempt, so that the write happens once.", TEXT),
    "connection": about("A connection in workfile.toml.", TEXT),
    "reconcile": about(
        "Looks for the effect of a write that had no definite result.",
        closed({"steps": _STEPS, "done": CONDITION, "value": ANY}, ("steps", "done")),
    ),
    "on_unknown": about("What becomes of a write that may have happened.", one_of("hold", "fail", "retry")),
    "undo": about("Runs if the run later fails or is cancelled.", _STEPS),
    "catch": about(
        "The first handler whose `code` matches recovers the step.",
        list_of(closed({"code": one_or_many(TEXT), "steps": _STEPS, "value": ANY})),
    ),
    "on_fail": about(
        "What follows a failure that nothing caught.",
        {"anyOf": [_FAIL_OR_CONTINUE, closed({"steps": _STEPS, "then": _FAIL_OR_CONTINUE})]},
    ),
    "recovery": about("What becomes of the steps inside when one of them fails.", _RECOVERY),
    "with": about("Values by name: a callee's inputs, or a template's further bindings."),
    "escape": one_of("none", "html"),
    "cases": about("The steps for each value.", map_of(_STEPS)),
    "else": about("Runs if nothing else applies.", _STEPS),
    "on_branch_fail": _FAIL_OR_CONTINUE,
    "on_iteration_fail": _FAIL_OR_CONTINUE,
    "mode": about("In a race, the first branch to succeed cancels the others.", one_of("all", "race")),
    "as": about("The name of each item.", TEXT),
    "steps": _STEPS,
    "concurrency": about("How many iterations run at once.", COUNT),
    "retain": about("Which scopes `iterations` keeps.", one_of("all", "failed", "none")),
    "max": about("The most passes.", COUNT),
    "while": about("Tested before each pass.", CONDITION),
    "until": about("Tested after each pass.", CONDITION),
    "every": about("The pause between passes.", DURATION),
    "match": about("Payload paths, and the values that they must equal.", MAP),
    "lookback": about("How far back an event counts.", DURATION),
    "links": about(
        "Signed URLs by name, each of which delivers one event to the wait.",
        map_of({"anyOf": [{"type": "null"}, _LINK]}),
    ),
    "output": about("The fields of the answer.", ref("fields")),
    "max_turns": COUNT,
    "tools": list_of(ref("action_name")),
    "model": about("A connection of the llm connector.", TEXT),
    "result": about("The run's result."),
    "message": ANY,
    "details": ANY,
}
_SUBJECTS: Final = {
    "wf.value": about("Binds a value."),
    "wf.render": about("Renders a template, a map of them, or a list of template files."),
    "wf.route": about("Runs the case for this value."),
    "wf.choose": about(
        "Runs the first arm whose `when` is true.",
        list_of(closed({"when": CONDITION, "steps": _STEPS}, ("when", "steps"))),
    ),
    "wf.parallel": about("Runs named branches side by side.", map_of(_STEPS)),
    "wf.for_each": about("Runs `steps` for each item of this list."),
    "wf.repeat": about("Runs these steps again and again.", _STEPS),
    "wf.wait": about("Waits for a duration, or until a time.", closed({"for": DURATION, "until": TEXT})),
    "wf.wait_for": about("Waits for an event.", ref("with_a_trigger")),
    "wf.call": about("Runs another workflow, by its path or its name.", TEXT),
    "wf.agent": about("Lets a model use `tools` until it can answer this prompt."),
    "wf.stop": about("Ends the run with success, for this reason."),
    "wf.fail": about("Fails with this code.", TEXT),
}
_ENTRY_KEYS: Final = {
    "as": about("The payload's name, and the entry's.", TEXT),
    "into": about("Bindings that every entry of the list gives.", MAP),
    "connection": _STEP_KEYS["connection"],
    "when": about("The guard: no run starts unless it is true.", CONDITION),
    "batch": about(
        "Gathers events into a list.", closed({"size": COUNT, "max_wait": DURATION, "partition_by": ANY})
    ),
    "queue_by": about("Runs with equal keys go one at a time."),
    "overlap": about("`skip` drops an event while a run holds its key.", TEXT | {"examples": ["skip"]}),
    "x-debounce": about(
        "Keeps only the last event of a burst.",
        closed({"for": DURATION, "by": ANY, "max_wait": DURATION}, ("for",)),
    ),
    "x-throttle": about(
        "At most `limit` starts in any period of `per`.",
        closed({"limit": COUNT, "per": DURATION, "by": ANY}, ("limit", "per")),
    ),
}
WORKFLOW: Final = closed(
    {
        "name": about("The workflow's identity. Without it, the file's stem.", TEXT),
        "inputs": about("What a run is started with.", ref("fields")),
        "on": about("What starts a run.", one_or_many(ref("entry"))),
        "steps": _STEPS,
        "initial": about("The first state.", TEXT),
        "states": map_of(ref("state")),
        "outputs": about("The result of a run that completes.", MAP),
        "schemas": about("Named object types, in JSON Schema.", MAP),
        "recovery": about("What becomes of finished steps when the run fails.", _RECOVERY),
        "x-concurrency": about(
            "The most runs in flight. With `by`, `limit` is for each of its values, and `total` for all.",
            {"anyOf": [COUNT, closed({"limit": COUNT, "by": ANY, "total": COUNT}, ("limit",))]},
        ),
        "x-labels": about(
            'Names and values by which runs are found. `"*": null` drops the default ones.', MAP
        ),
        "x-priority": about(
            "From -10 to 10, or an expression. Each point doubles a run's share of turns.",
            {"type": ["integer", "string", "null"], "minimum": -TOP_PRIORITY, "maximum": TOP_PRIORITY},
        ),
        "workfile": {"const": 1},
        "owner": TEXT,
        "version": {"type": "integer"},
    },
    extensions=True,
)


def definitions(operations: Sequence[Operation]) -> dict[str, Schema]:
    actions = [each for each in operations if isinstance(each.manifest, ActionManifest)]
    triggers = {
        o.manifest.name: ref(o.manifest.name) for o in operations if isinstance(o.manifest, TriggerManifest)
    }
    listening = {key: _STEP_KEYS[key] for key in ("match", "lookback", "connection")}
    field = {**dict.fromkeys(sorted(SHARED_KEYWORDS), ANY), "type": _TYPE, "$ref": TEXT, "required": FLAG}
    state = {
        "accepts": ref("fields"),
        "steps": _STEPS,
        "on": map_of(
            closed(triggers | listening | _TRANSITION | {"when": CONDITION}, ["goto"], extensions=True)
        ),
        "next": list_of(closed(_TRANSITION | {"when": CONDITION}, ["goto"])),
        "after": closed(_TRANSITION | {"for": DURATION}, ("for", "goto")),
        "final": FLAG,
    }
    return {
        **{each.manifest.name: each.arguments for each in operations},
        **{f"step_{key}": schema for key, schema in _STEP_KEYS.items()},
        "steps": list_of(map_of(ref("step")) | {"minProperties": 1, "maxProperties": 1}),
        "step": _step(actions),
        "action_step": _body(sorted(ACTION.modifiers)),
        "action_name": one_of(*(each.manifest.name for each in actions)),
        "fields": map_of({"anyOf": [_TYPE, closed(field)]}),
        "with_a_trigger": closed(triggers, extensions=True),
        "entry": closed(triggers | _ENTRY_KEYS, extensions=True),
        "state": closed(state),
    }


def _step(actions: Sequence[Operation]) -> Schema:
    """A map without an operation key is data, so the other keys are known only once there is one."""
    bodies = {
        name: _body((*kind.required, *kind.optional, *kind.modifiers), kind.required)
        for name, kind in CONSTRUCTS.items()
    }
    for action in actions:
        body = bodies[action.manifest.name] = {"allOf": [ref("action_step")]}
        if isinstance(action.manifest, ActionManifest) and action.manifest.idempotency == "keyed":
            body["required"] = ["idempotency_key"]
        if action.connections:
            body["properties"] = {"connection": one_of(*action.connections)}
    return {
        "properties": _SUBJECTS | {each.manifest.name: ref(each.manifest.name) for each in actions},
        "patternProperties": {r"^(x-|[^.]*$)": ANY},
        "additionalProperties": False,
        "allOf": [when_it_has(name, body) for name, body in bodies.items()],
    }


def _body(keys: Sequence[str], required: Sequence[str] = ()) -> Schema:
    members = {key: ref(f"step_{key}") for key in ("when", *keys)}
    return closed(members, required) | {"patternProperties": {r"^x-|\.": ANY}}
