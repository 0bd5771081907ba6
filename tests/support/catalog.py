"""An in-memory `Catalog`, and a small set of connectors for compiling Workfiles in tests."""

from dataclasses import dataclass, field
from pathlib import Path

from workfile_celery.formats.compiler import compile_source
from workfile_celery.plan import types
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.manifest import (
    ActionManifest,
    ConnectionInfo,
    ConnectorManifest,
    RetryPolicy,
    TriggerManifest,
)
from workfile_celery.plan.types import BOOL, DURATION, INT, JSON, NULL, STRING, TIMESTAMP, Field, object_of


def arguments(**fields):
    """A closed object. A bare type is a required field."""
    declared = {name: f if isinstance(f, Field) else Field(f, required=True) for name, f in fields.items()}
    return types.Object(declared, closed=True)


def action(name, input=None, output=NULL, **declared):
    return ActionManifest(name, "1.0.0", input or arguments(), output, **declared)


def trigger(name, payload, binding, config=None, kind="event", **declared):
    return TriggerManifest(name, "1.0.0", kind, config or arguments(), payload, binding, **declared)


def connectors(*manifests):
    """The manifests of actions and triggers, grouped by connector."""
    grouped = {}
    for manifest in manifests:
        name, _, member = manifest.name.partition(".")
        connector = grouped.setdefault(name, ConnectorManifest(name, "1.0.0"))
        (connector.actions if isinstance(manifest, ActionManifest) else connector.triggers)[member] = manifest
    return grouped


RECEIPT = object_of({"id": STRING})
PRIORITY = types.Enum(("low", "high"))
TICKET = types.Object(
    {
        **object_of({"id": INT, "customer": STRING, "priority": PRIORITY}).fields,
        "note": Field(STRING),
    }
)
SCHEMA = types.Region(types.SCHEMA_REGION)

STANDARD = (
    action("shop.add", arguments(n=INT, by=Field(INT, default=1)), INT, effect="read"),
    action("shop.echo", arguments(value=JSON), JSON, effect="read"),
    action("shop.greet", arguments(name=STRING, title=Field(STRING)), STRING, effect="read"),
    action("shop.lookup", arguments(what=STRING), object_of({"present": BOOL}), effect="read"),
    action("shop.rank", output=object_of({"priority": PRIORITY, "at": TIMESTAMP}), effect="read"),
    action("shop.write", arguments(what=STRING), RECEIPT),
    action(
        "shop.charge",
        arguments(request_id=STRING, amount=Field(INT)),
        RECEIPT,
        idempotency="keyed",
        idempotency_input="request_id",
    ),
    action("shop.fetch", output=JSON, effect="read", retry=RetryPolicy(3, "fixed", 1000, 5000)),
    trigger("shop.ticket", TICKET, "ticket"),
    action("time.now", output=TIMESTAMP, effect="read"),
    action("event.emit", arguments(name=STRING, payload=Field(JSON)), idempotency="natural"),
    trigger("event.received", SCHEMA, "event", arguments(name=STRING), event_name_field="name"),
    trigger(
        "schedule.every",
        object_of({"scheduled_at": TIMESTAMP}),
        "tick",
        arguments(interval=DURATION),
        "schedule",
    ),
    # `crm` has no implicit connection.
    action(
        "crm.save",
        arguments(fields=types.Region("contact")),
        object_of({"fields": types.Region("contact")}),
        scopes=("write",),
    ),
    action("crm.query", arguments(sql=STRING), types.ListOf(SCHEMA), effect="read", literal_inputs=("sql",)),
    trigger("crm.changed", types.Region("contact"), "contact"),
    trigger("crm.new_rows", JSON, "row", arguments(limit=Field(INT, default=10)), "poll"),
)


@dataclass
class MemoryCatalog:
    """`checks` maps an operation to a function from its literal arguments to (field, message) pairs."""

    manifests: dict = field(default_factory=lambda: connectors(*STANDARD))
    configured: list = field(default_factory=list)
    without_implicit: tuple = ("crm",)
    checks: dict = field(default_factory=dict)
    files: list = field(default_factory=list)

    def connector_names(self):
        return sorted(self.manifests)

    def connector(self, name):
        return self.manifests.get(name)

    def connections(self):
        return self.configured

    def implicit_connection(self, connector):
        return (
            None if connector in self.without_implicit else ConnectionInfo(connector, connector, default=True)
        )

    def check_literals(self, operation, literals):
        return self.checks[operation](literals) if operation in self.checks else ()

    def description(self, operation):
        return ""

    def workflow_files(self):
        return self.files


def compile_text(text, catalog=None, path="flow.yaml", limits=None):
    return compile_source(text, Path(path), catalog or MemoryCatalog(), limits or Limits())
