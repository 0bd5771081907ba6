"""The document's JSON Schema."""

import re
from typing import Final

from workfile_celery.expressions.strftime import zone_names
from workfile_celery.plan.values import Value

CHANNELS: Final = ("in_app", "email", "sms", "webhook", "slack", "teams", "discord")
TIME_OF_DAY: Final = re.compile(r"([01][0-9]|2[0-3]):([0-5][0-9])")
KINDS: Final = ("send", "delay", "branch", "digest", "wait_for_event", "cancel", "noop")


def is_zone(name: str) -> bool:
    """The database's `Factory` is a placeholder, and no place's time."""
    return name != "Factory" and name in zone_names()


def json_schema(*, for_drafts: bool = False) -> dict[str, Value]:
    """A draft's schema leaves out the rules that have a code of their own in the error catalog."""
    steps = _steps(for_drafts)
    by_kind = [
        {"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": steps[kind]}
        for kind in KINDS
    ]
    step = {
        "type": "object",
        "required": ["id", "kind"],
        "properties": {
            "id": _text("The step's name, in `goto` and in expressions.")
            | {"minLength": 1, "maxLength": 100},
            "kind": {"enum": list(KINDS)},
        },
        "allOf": by_kind,
    }
    # `$` alone would let a final line break through in Python.
    key = {"pattern": "^[a-z0-9_]{1,100}$(?!\\n)"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Notification workflow",
    } | _map(
        required={
            "key": _text("At most 100 lower-case letters, digits and underscores.") | key,
            "name": _text("What people call the workflow.") | {"minLength": 1},
            "category": _text("The key of the category by which recipients opt out.") | {"minLength": 1},
            "steps": {"type": "array", "minItems": 1, "items": step, "description": "The first runs first."},
        },
        optional={
            "$schema": _text("Where an editor finds this schema."),
            "description": _text("A note for readers."),
            "trigger_data_schema": {"type": "object", "description": "A JSON Schema for the trigger data."},
            "x-labels": {"type": "object", "description": "Names and values by which runs are found."},
        },
    )


def _steps(for_drafts: bool) -> dict[str, Value]:
    def unless_draft(rules: dict[str, Value]) -> dict[str, Value]:
        return {} if for_drafts else rules

    message = {
        "channel": _text("How the notification travels.") | unless_draft({"enum": list(CHANNELS)}),
        "template_key": _text("A template that has a body for the channel.") | {"minLength": 1},
        "recipient": {"type": "object", "description": "Such as `external_user_id`, `address` and `name`."},
    }
    preferences = {"type": "boolean", "description": "With false, opt-outs and quiet hours are ignored."}
    event = {"event": _text("The name of the event.") | unless_draft({"minLength": 1})}
    return {
        "send": _step(
            message,
            {
                "data": {"type": "object", "description": "Template data, laid over the trigger data."},
                "respect_preferences": preferences,
            },
        ),
        "delay": _step(
            {},
            {
                "duration": _text("An ISO 8601 duration, such as PT5M."),
                "until": _text("An ISO 8601 date and time."),
            },
        ),
        "branch": _step({"if": _text("An expression."), "then": _goto(), "else": _goto()}, {}),
        "digest": _step(
            message | {"group_by": _text("An expression. Items with the same value share a digest.")},
            {
                "window": _text("Send once no item has come for this ISO 8601 duration."),
                "at": _text("Send at this local time, HH:MM."),
                "timezone": _text("The IANA time zone of `at`."),
                "max_items": {"type": "integer", "description": "Send as soon as there are so many."}
                | unless_draft({"minimum": 1}),
                "respect_preferences": preferences,
            },
        ),
        "wait_for_event": _step(
            {"on_event": _goto()} | unless_draft(event),
            (event if for_drafts else {})
            | {
                "match": {"type": "object", "description": "Values that the event's data must have."},
                "timeout": _text("An ISO 8601 duration."),
                "on_timeout": _goto(),
            },
        ),
        "cancel": _step({}, {"reason": _text("Why the run ends.")}),
        "noop": _step({}, {}),
    }


def _step(required: dict[str, Value], optional: dict[str, Value]) -> dict[str, Value]:
    schema = _map(required, optional | {"description": _text("A note for readers.")})
    # What every step has is checked once, outside.
    del schema["type"]
    schema["properties"] |= {"id": {}, "kind": {}}
    return schema


def _goto() -> dict[str, Value]:
    return _map({"goto": _text("The id of the next step.")}, {})


def _map(required: dict[str, Value], optional: dict[str, Value]) -> dict[str, Value]:
    """Serializers write an absent member as null."""
    nullable = {name: rules | {"type": [rules["type"], "null"]} for name, rules in optional.items()}
    return {
        "type": "object",
        "required": list(required),
        "properties": required | nullable,
        "additionalProperties": False,
    }


def _text(description: str) -> dict[str, Value]:
    return {"type": "string", "description": description}
