"""The keys that decide when an event becomes a run, and when a run starts."""

from collections.abc import Mapping

from workfile_celery.expressions.relations import UNKNOWN, may_be_null, options_of
from workfile_celery.formats.diagnostics import TYPE
from workfile_celery.formats.tree import MapNode, Node, Scalar
from workfile_celery.formats.workfile.scope import Scope
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.workflow import TOP_PRIORITY, Batch, Debounce, Tenancy, Throttle

_SCALARS = (
    types.String,
    types.Enum,
    types.Int,
    types.Number,
    types.Bool,
    types.Timestamp,
    types.Duration,
    types.Decimal,
    types.Uuid,
    types.Date,
)


def queue_by(scope: Scope, node: Node | None) -> Expr | None:
    if node is None:
        return None
    checked = scope.expression(node)
    is_scalar = all(isinstance(option, _SCALARS) for option in options_of(checked.type))
    if checked.type is not UNKNOWN and (may_be_null(checked.type) or not is_scalar):
        help = None
        if isinstance(checked.type, types.Json):
            help = "Convert it with `string(...)`, or give the trigger a `schema`."
        elif may_be_null(checked.type):
            help = "Give it a fallback with `??`, or test it in `when`."
        message = f"`queue_by` must be a scalar that is never null, not {types.describe(checked.type)}."
        scope.unit.reporter.add(TYPE, node, message, help)
    return checked.expr


def skips_overlap(scope: Scope, keys: Mapping[str, Node]) -> bool:
    reader = scope.unit.reader
    if "overlap" in keys and "batch" in keys:
        message = "`overlap` cannot be combined with `batch`."
        reader.fault(keys["overlap"], message, "To run batches one at a time, use `queue_by`.")
        return False
    return reader.choice(keys.get("overlap"), "`overlap`", ("skip",)) is not None


def batch(scope: Scope, node: Node | None) -> Batch | None:
    if node is None:
        return None
    reader = scope.unit.reader
    keys = reader.fields(node, "`batch`", ("size", "max_wait", "partition_by"))
    if isinstance(node, MapNode) and "size" not in keys and "max_wait" not in keys:
        reader.fault(node, "`batch` needs `size` or `max_wait`, or it would never close.")
    return Batch(
        size=reader.integer(keys.get("size"), "`size`"),
        max_wait_ms=reader.duration_ms(keys.get("max_wait"), "`max_wait`"),
        partition_by=_key(scope, keys.get("partition_by")),
    )


def debounce(scope: Scope, node: Node | None) -> Debounce | None:
    if node is None:
        return None
    reader = scope.unit.reader
    keys = reader.fields(node, "`x-debounce`", ("for", "by", "max_wait"), ("for",))
    return Debounce(
        quiet_ms=reader.duration_ms(keys.get("for"), "`for`") or 0,
        by=_key(scope, keys.get("by")),
        max_wait_ms=reader.duration_ms(keys.get("max_wait"), "`max_wait`"),
    )


def throttle(scope: Scope, node: Node | None) -> Throttle | None:
    if node is None:
        return None
    reader = scope.unit.reader
    keys = reader.fields(node, "`x-throttle`", ("limit", "per", "by"), ("limit", "per"))
    per_ms = reader.duration_ms(keys.get("per"), "`per`")
    if per_ms == 0:
        reader.fault(keys["per"], "`per` must be longer than zero.")
    limit = reader.integer(keys.get("limit"), "`limit`")
    return Throttle(limit or 1, per_ms or 1, _key(scope, keys.get("by")))


def concurrency(scope: Scope, node: Node | None) -> tuple[int | None, Tenancy | None]:
    """Return the limit on all the workflow's runs, and that on each tenant's."""
    reader = scope.unit.reader
    if not isinstance(node, MapNode):
        return reader.integer(node, "`x-concurrency`"), None
    keys = reader.fields(node, "`x-concurrency`", ("limit", "by", "total"), ("limit",))
    limit, total = reader.integer(keys.get("limit"), "`limit`"), reader.integer(keys.get("total"), "`total`")
    by = _key(scope, keys.get("by"))
    if by is None:
        if total:
            reader.fault(keys["total"], "`total` goes with `by`.", "Without `by`, `limit` caps all the runs.")
        return limit, None
    if limit and total and total < limit:
        message = "`total` is less than `limit`."
        reader.fault(
            keys["total"], message, "`limit` is for each value of `by`, and `total` for all together."
        )
    return total, Tenancy(limit or 1, by)


def priority(scope: Scope, node: Node | None) -> Expr | None:
    if node is None:
        return None
    if isinstance(node, Scalar) and type(node.value) is int and abs(node.value) > TOP_PRIORITY:
        message = f"`x-priority` must be from -{TOP_PRIORITY} to {TOP_PRIORITY}."
        scope.unit.reader.fault(
            node, message, "A higher one goes first, and each point doubles a run's share."
        )
    return scope.coerce(node, scope.expression(node), types.nullable(types.INT)).expr


def _key(scope: Scope, node: Node | None) -> Expr | None:
    """Any value can group events, since groups need only equality."""
    return scope.expression(node).expr if node else None
