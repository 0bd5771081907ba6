"""A workflow, its trigger entries, and the plan that pins it together with all that it uses."""

from typing import Final

from workfile_celery.plan.expressions import Const, Expr
from workfile_celery.plan.manifest import ActionManifest, Milliseconds, Positive, TriggerManifest
from workfile_celery.plan.nodes import Node
from workfile_celery.plan.record import Record
from workfile_celery.plan.types import Object, Type
from workfile_celery.plan.values import Value, reveal

PLAN_FORMAT: Final = 2
# Priorities go from minus this to this.
TOP_PRIORITY: Final = 10


def qualified_name(namespace: str, name: str) -> str:
    """Neither part can hold a colon, though both can hold dots."""
    return f"{namespace}:{name}"


class Batch(Record, frozen=True):
    size: Positive | None = None
    max_wait_ms: Milliseconds | None = None
    partition_by: Expr | None = None
    # With `part`, this entry and its siblings in `set` fill a batch together, with one event from each.
    # `size` counts them, `keeps` is what the batch holds of a payload, and only a full batch starts a run.
    set: str | None = None
    part: int | None = None
    keeps: Expr | None = None


class Debounce(Record, frozen=True):
    quiet_ms: Milliseconds
    by: Expr | None = None
    max_wait_ms: Milliseconds | None = None


class Throttle(Record, frozen=True):
    limit: Positive
    per_ms: Positive
    by: Expr | None = None


class Tenancy(Record, frozen=True):
    """At most `limit` runs are in flight for each value of `by`."""

    limit: Positive
    by: Expr


class TriggerEntry(Record, frozen=True):
    """One source of runs. `name` binds the payload, whose declared type is `payload`.

    `config` is a map that sees only `inputs`. The other expressions see `inputs` and the payload, which
    under `batch` is a list for `queue_by`, `throttle.by` and `into`.
    """

    name: str
    trigger: TriggerManifest
    config: Expr
    payload: Type
    connection: str | None = None
    when: Expr | None = None
    debounce: Debounce | None = None
    batch: Batch | None = None
    queue_by: Expr | None = None
    skip_overlap: bool = False
    throttle: Throttle | None = None
    into: Expr | None = None
    # Its runs announce nothing, so that they cannot start themselves again.
    quiet: bool = False

    @property
    def guards_members(self) -> bool:
        """Whether what its batches hold has passed `when`, and can be tested against it again.

        It has not where a batch `keeps` something else, nor where items are added directly, as to a digest.
        """
        is_fed_directly = self.when == Const(False) and self.batch == Batch(size=1)
        return not (is_fed_directly or (self.batch and self.batch.keeps))


class Workflow(Record, frozen=True):
    """`body` has the empty id and carries the file's recovery policy. What it binds is the run's outputs.

    With `open_input`, a run's inputs are any JSON value, as given, and `inputs` only describes them. Such a
    workflow can be started directly even if it has triggers.
    """

    name: str
    body: Node
    result: Type
    inputs: Object = Object(closed=True)
    triggers: tuple[TriggerEntry, ...] = ()
    concurrency: Positive | None = None
    owner: str | None = None
    version: int | None = None
    open_input: bool = False
    # A whole JSON Schema, which the inputs must meet as well.
    input_schema: dict[str, Value] | None = None
    # The same name in another namespace is another workflow, and no new version of this one.
    namespace: str | None = None
    # These see what the first step does, except `run`. `concurrency` caps all tenants together.
    tenancy: Tenancy | None = None
    priority: Expr | None = None
    # `x-labels`, which see the same. The name `labels.DEFAULTS` turns the default labels off.
    labels: dict[str, Expr] = {}

    @property
    def declared_name(self) -> str:
        """Its name without the namespace, which `name` has where a deployment needs it."""
        return self.name.removeprefix(qualified_name(self.namespace, "")) if self.namespace else self.name

    @property
    def qualified_name(self) -> str | None:
        return self.namespace and qualified_name(self.namespace, self.declared_name)

    def answers_to(self, name: str) -> bool:
        return name in (self.name, self.qualified_name)

    def schema_mismatch(self, inputs: Value) -> str | None:
        if self.input_schema is None:
            return None
        # Importing jsonschema costs a tenth of a second, which most commands need not pay.
        from workfile_celery.plan.input_schema import mismatch

        return mismatch(self.input_schema, reveal(inputs), "inputs")


class Source(Record, frozen=True):
    """The source format's name, the revision of its rules, and the version that the file declared."""

    format: str
    revision: str
    declared: str | None = None


class Plan(Record, frozen=True):
    """Self-contained: `callees` holds, by digest, each workflow called at any depth; `actions` serves all."""

    plan_format: int
    source: Source
    workflow: Workflow
    actions: dict[str, ActionManifest] = {}
    callees: dict[str, Workflow] = {}
