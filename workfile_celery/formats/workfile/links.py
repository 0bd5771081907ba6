"""The `links` of a `wf.wait_for`."""

from collections.abc import Mapping

from workfile_celery.formats.diagnostics import TYPE, quote
from workfile_celery.formats.tree import MapNode, Node, Scalar, is_null, to_value
from workfile_celery.formats.workfile.reader import has_expression
from workfile_celery.formats.workfile.scope import Scope, Step
from workfile_celery.formats.workfile.unit import closed_object
from workfile_celery.plan import nodes, types
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import equal


def read_links(scope: Scope, keys: Mapping[str, Node], payload: Type) -> dict[str, nodes.Link]:
    """Return the links among the wait's `keys`. `payload` is the declared type of its event."""
    reader = scope.unit.reader
    links = {}
    for key, body in reader.entries(keys.get("links"), "`links`"):
        reader.name(key, "a link's name")
        own = (
            {} if is_null(body) else reader.fields(body, "a link", ("payload", "label", "prompt", "expires"))
        )
        if "timeout" not in keys and "expires" not in own:
            help = "Give the wait a `timeout`, or the link an `expires`, such as `7d`."
            reader.fault(key, f"The link {quote(key.text)} would never expire.", help)
        given = own.get("payload") or MapNode(key.start, key.end, {}, {})
        if isinstance(match := keys.get("match"), MapNode):
            for path, value in match.members.items():
                given = _with_match(scope, given, path.split("."), match.keys[path], value)
        links[key.text] = nodes.Link(
            scope.typed(given, payload),
            scope.typed(own["label"], types.STRING) if "label" in own else None,
            scope.typed(own["prompt"], types.STRING) if "prompt" in own else None,
            scope.optional_duration(own.get("expires"), "`expires`"),
        )
    if links and "steps" not in keys:
        help = "Add `steps` that send the links. Only they can read them."
        reader.fault(keys["links"], "Nobody could get these links, since the wait has no `steps`.", help)
    return links


def with_urls(step: Step, links: Mapping[str, nodes.Link]) -> Scope:
    """Return the scope of the wait's steps, in which the wait's own id holds the URLs."""
    urls = closed_object(dict.fromkeys(links, types.STRING))
    return step.scope.bind(step.id, closed_object({"links": urls})) if links else step.scope


def _with_match(scope: Scope, given: Node, names: list[str], key: Scalar, value: Node) -> Node:
    """Return the payload with the matched `value` at the path `names`, unless it has something there."""
    if not names:
        is_literal = not (has_expression(given) or has_expression(value))
        if is_literal and not equal(to_value(given), to_value(value)):
            message = f"The wait matches another value at {quote(key.text)}, and would not take this link."
            scope.unit.reporter.add(TYPE, given, message, "Leave it out: `match` is added to the payload.")
        return given
    if not isinstance(given, MapNode):
        return given
    name, *rest = names
    if name in given.members or rest:
        inner = given.members.get(name) or MapNode(given.start, given.end, {}, {})
        value = _with_match(scope, inner, rest, key, value)
    return MapNode(given.start, given.end, given.members | {name: value}, {name: key} | given.keys)
