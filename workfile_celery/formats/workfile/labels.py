"""`x-labels`: the names and values by which a workflow's runs are found."""

from collections.abc import Callable
from typing import Final

from workfile_celery.expressions.relations import UNKNOWN, options_of
from workfile_celery.formats.diagnostics import TYPE, quote
from workfile_celery.formats.tree import Node, is_null
from workfile_celery.formats.workfile.reader import Reader
from workfile_celery.formats.workfile.scope import Scope
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Const, Expr, Member, Name
from workfile_celery.plan.labels import DEFAULTS, LONGEST_NAME, MOST_DECLARED, is_name

KEY: Final = "x-labels"
_NEVER_TEXT: Final = (types.ListOf, types.MapOf, types.Object, types.File)


def read_labels(reader: Reader, node: Node | None, value: Callable[[Node], Expr]) -> dict[str, Expr]:
    """Read the map, in any format. `value` lowers one label's value."""
    labels: dict[str, Expr] = {}
    for key, member in reader.entries(None if node is None or is_null(node) else node, f"`{KEY}`"):
        if key.text == DEFAULTS and not is_null(member):
            reader.fault(member, '`"*"` takes only null, which turns the default labels off.')
        elif key.text != DEFAULTS and not is_name(key.text):
            message = f"{quote(key.text)} cannot name a label."
            reader.fault(key, message, f"A name has 1 to {LONGEST_NAME} characters, and no `=`.")
        else:
            labels[key.text] = Const(None) if is_null(member) else value(member)
    if node and len(labels) > MOST_DECLARED:
        reader.fault(node, f"`{KEY}` has {len(labels)} labels, and may have at most {MOST_DECLARED}.")
    return labels


def lower_labels(scope: Scope, node: Node | None, declared: dict[str, types.Type]) -> dict[str, Expr]:
    """`declared` has the types of `inputs` and the payloads, which say what is sensitive."""

    def value(member: Node) -> Expr:
        checked = scope.value(member)
        if _is_sensitive(_declared_type(checked.expr, declared)):
            help = "Lists show labels, and they are stored in the clear."
            scope.unit.reporter.add(TYPE, member, "A sensitive value cannot be a label.", help)
        elif checked.type is not UNKNOWN and not _can_label(checked.type):
            message = f"A label is a scalar or a list of scalars, not {types.describe(checked.type)}."
            scope.unit.reporter.add(TYPE, member, message)
        return checked.expr

    return read_labels(scope.unit.reader, node, value)


def _can_label(static: types.Type) -> bool:
    options = [
        inner
        for option in options_of(static)
        for inner in (options_of(option.item) if isinstance(option, types.ListOf) else [option])
    ]
    return not any(isinstance(option, _NEVER_TEXT) for option in options)


def _declared_type(expr: Expr, declared: dict[str, types.Type]) -> types.Type | None:
    """Return the type declared for a plain path, or for the sensitive value that it leads into."""
    if isinstance(expr, Name):
        return declared.get(expr.name)
    holder = _declared_type(expr.of, declared) if isinstance(expr, Member) else None
    if not isinstance(expr, Member) or _is_sensitive(holder):
        return holder
    while isinstance(holder, types.Nullable | types.Refined):
        holder = holder.inner
    field = holder.fields.get(expr.name) if isinstance(holder, types.Object) else None
    return field.type if field else None


def _is_sensitive(declared: types.Type | None) -> bool:
    while isinstance(declared, types.Nullable | types.Refined):
        if isinstance(declared, types.Refined) and declared.sensitive:
            return True
        declared = declared.inner
    return False
