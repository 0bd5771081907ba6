"""`wf.render`: templates written in the file, or read from files beside it and inlined."""

from contextlib import suppress
from pathlib import Path

from workfile_celery.expressions import checker
from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats import files
from workfile_celery.formats.callees import Unresolved, relative_to, suggest_file
from workfile_celery.formats.diagnostics import RESOLUTION, SYNTAX, Abandoned, Reporter, quote
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar
from workfile_celery.formats.workfile.scope import Lowered, Scope, Step
from workfile_celery.formats.workfile.unit import closed_object
from workfile_celery.formats.workfile.values import FAULTY
from workfile_celery.plan import nodes, types
from workfile_celery.plan.expressions import Expr, Let, MakeMap
from workfile_celery.plan.types import Type


def lower_render(step: Step) -> Lowered:
    reader, subject = step.scope.unit.reader, step.subject
    given, bindings = step.scope.projection(
        step.keys.get("with"), "`with`", "a name in `with`", into_scope=True
    )
    scope = step.scope.bind_all(bindings)
    escape_html = reader.choice(step.keys.get("escape"), "`escape`", ("none", "html")) == "html"
    bound: Type = types.STRING
    if isinstance(subject, Scalar):
        expr = scope.template(subject, "A template", escape_html=escape_html).expr
    else:
        faults = reader.reporter.faults
        parts = (_inline_parts if isinstance(subject, MapNode) else _file_parts)(scope, subject, escape_html)
        if not parts and reader.reporter.faults == faults:
            reader.fault(subject, "`wf.render` needs at least one template.")
        expr, bound = MakeMap(parts), closed_object(dict.fromkeys(parts, types.STRING)) if parts else UNKNOWN
    return Lowered(nodes.Compute(id=step.id, value=Let(given.members, expr) if bindings else expr), bound)


def _inline_parts(scope: Scope, subject: Node, escape_html: bool) -> dict[str, Expr]:
    parts = {}
    for key, template in scope.unit.reader.entries(subject, "`wf.render`"):
        scope.unit.reader.name(key, "the name of a part", binds=True)
        parts[key.text] = scope.template(template, "A template", escape_html=escape_html).expr
    return parts


def _file_parts(scope: Scope, subject: Node, escape_html: bool) -> dict[str, Expr]:
    reader = scope.unit.reader
    parts: dict[str, Expr] = {}
    for item in subject.items if isinstance(subject, ListNode) else []:
        reference = reader.text(item, "The path of a template file")
        if reference is None:
            continue
        name = Path(reference).stem
        reader.name(Scalar(item.start, item.end, name, name), "the name of a part", binds=True)
        if name in parts:
            message = f"There is already a part {quote(name)}: each is named by its file's stem."
            reader.fault(item, message, "Rename one of the files.")
        parts[name] = _file_template(scope, item, reference, escape_html)
    return parts


def _file_template(scope: Scope, at: Node, reference: str, escape_html: bool) -> Expr:
    unit = scope.unit
    limit = unit.limits.definition_bytes
    try:
        path = relative_to(unit.path, reference)
        data = files.read_bounded(path, limit)
    except Unresolved as error:
        unit.reporter.add(RESOLUTION, at, error.message, error.help)
        return FAULTY.expr
    except files.Unreadable as reason:
        message = f"The template file {quote(reference)} cannot be read: {reason}."
        unit.reporter.add(RESOLUTION, at, message, suggest_file(path))
        return FAULTY.expr
    unit.template_bytes += len(data)
    if unit.template_bytes > limit:
        message = f"Together the template files are larger than {limit} bytes (limits.definition_bytes)."
        unit.reporter.add(SYNTAX, at, message)
        raise Abandoned
    reporter = Reporter(files.display(path))
    checked = FAULTY
    with suppress(Abandoned):
        files.read_source(data, reporter)
        checked = checker.check_template(reporter.source, scope.env, escape_html)
        for problem in checked.problems:
            reporter.add_at(problem.code, problem.start, problem.end, problem.message, problem.help)
    unit.reporter.include(reporter.diagnostics())
    return checked.expr
