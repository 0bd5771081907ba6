"""Values that bear expressions: scalars, and the lists and maps that are walked to reach them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from workfile_celery.expressions import checker
from workfile_celery.expressions.checked import literal_digits
from workfile_celery.expressions.checker import Checked, Problem
from workfile_celery.expressions.coercion import WRITTEN_AS_TEXT
from workfile_celery.expressions.environment import Environment
from workfile_celery.expressions.relations import UNKNOWN, is_omissible, non_null, outline, static
from workfile_celery.formats.diagnostics import REFERENCE, STRUCTURE, TYPE, quote
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, text_of, to_written
from workfile_celery.formats.workfile.reader import has_expression
from workfile_celery.formats.workfile.unit import Unit
from workfile_celery.plan import times, types
from workfile_celery.plan.expressions import Const, Expr, MakeList, MakeMap
from workfile_celery.plan.spelling import nearest
from workfile_celery.plan.types import Field, Type

# What stands in for a value whose fault has been reported.
FAULTY = Checked(Const(None), UNKNOWN)


@dataclass(frozen=True)
class Values:
    """Checks values in one environment, and reports their problems at their place in the file."""

    unit: Unit
    env: Environment
    # A fault hid the name of some binding, so any name that is not bound could be that one.
    hides_a_name: bool = field(default=False, kw_only=True)

    def value(self, node: Node, hint: Type = types.JSON) -> Checked:
        """A literal takes the `hint`'s type if it can, as text does that of an enum or a time."""
        shape = outline(hint)
        if isinstance(node, ListNode):
            item_hint = shape.item if isinstance(shape, types.ListOf) else types.JSON
            return checker.list_of([self.value(item, item_hint) for item in node.items])
        if isinstance(node, MapNode):
            members = node.members
            return checker.map_of(
                {n: self.value(members[n], _member(shape, n).type) for n in sorted(members)}
            )
        if not isinstance(node.value, str) or "{{" not in node.text:
            checked = checker.literal(to_written(node), 0, len(node.text))
        else:
            checked = self._reported(node, checker.check_string(node.text, self.env))
        is_text = isinstance(checked.type, types.String) and isinstance(shape, WRITTEN_AS_TEXT)
        if is_text or (literal_digits(checked) and isinstance(shape, types.Decimal)):
            taken = checker.coerce(checked, shape)
            return checked if taken.problems else replace(taken, type=shape)
        return checked

    def expression(self, node: Node) -> Checked:
        """A value in an expression position, where a string needs no `{{ }}`."""
        if isinstance(node, Scalar) and isinstance(node.value, str) and "{{" not in node.text:
            return self._reported(node, checker.check_expression(node.text, self.env))
        return self.value(node)

    def template(self, node: Node, what: str, *, escape_html: bool = False) -> Checked:
        text = self.unit.reader.string(node, what)
        if text is None:
            return FAULTY
        return self._reported(node, checker.check_template(text, self.env, escape_html))

    def coerce(self, node: Node, checked: Checked, target: Type, *, cast: bool = True) -> Checked:
        return self._reported(node, checker.coerce(checked, target, cast=cast))

    def condition(self, node: Node) -> Checked:
        checked = self.expression(node)
        coerced = self.coerce(node, checked, types.BOOL)
        return replace(coerced, when_true=checked.when_true, when_false=checked.when_false)

    def typed(self, node: Node, target: Type, *, cast: bool = True) -> Expr:
        """A value for a declared type. Lists and maps are followed, so that a fault marks its own part."""
        faults = self.unit.reporter.faults
        shape = non_null(static(target))
        expr: Expr
        if isinstance(node, MapNode) and isinstance(shape, types.Object | types.MapOf):
            declared = shape if isinstance(shape, types.Object) else types.Object(extra=shape.value)
            expr = self.members(node, declared, node, "member", "this object", code=TYPE, cast=cast)
        elif isinstance(node, ListNode) and isinstance(shape, types.ListOf):
            expr = MakeList(tuple(self.typed(item, shape.item, cast=cast) for item in node.items))
        else:
            expr = self.coerce(node, self.value(node), target, cast=cast).expr
        if self.unit.reporter.faults == faults and _is_refined(target) and not has_expression(node):
            self.unit.schemas.constraints.conform(node, target, "The value")
        return expr

    def members(
        self,
        node: MapNode | None,
        declared: types.Object,
        at: Node,
        noun: str,
        owner: str,
        *,
        supplied: Collection[str] = (),
        code: str = STRUCTURE,
        cast: bool = False,
    ) -> MakeMap:
        """A map for the declared fields that are not `supplied` otherwise. A missing one is marked `at`."""
        given = {name: node.members[name] for name in sorted(node.members)} if node else {}
        exprs, omit_null, misspelt = {}, [], set()
        for name, member in given.items():
            if name in supplied:
                continue
            if node and declared.closed and name not in declared.fields:
                meant = nearest(name, declared.fields.keys() - given.keys() - set(supplied))
                misspelt.add(meant)
                message = f"{owner[:1].upper()}{owner[1:]} has no {noun} {quote(name)}."
                self.unit.reporter.add(code, node.keys[name], message, _unknown_member_help(name, meant))
                self.value(member)
                continue
            if node and name not in declared.fields:
                self._warn_of_near_miss(node.keys[name], declared.fields.keys() - given.keys())
            wanted = _member(declared, name)
            if name in declared.fields and is_omissible(wanted) and "{{" in (text_of(member) or ""):
                checked = self.value(member)
                may_be_left_out = isinstance(checked.type, types.Nullable)
                target = types.nullable(wanted.type) if may_be_left_out else wanted.type
                exprs[name] = self.coerce(member, checked, target, cast=cast).expr
                omit_null += [name] * may_be_left_out
            else:
                exprs[name] = self.typed(member, wanted.type, cast=cast)
        for name, wanted in declared.fields.items():
            if wanted.required and name not in given and name not in supplied and name not in misspelt:
                message = f"{owner[:1].upper()}{owner[1:]} needs the {noun} `{name}`."
                self.unit.reporter.add(code, at, message, f"Its type is {types.describe(wanted.type)}.")
        return MakeMap(exprs, tuple(omit_null))

    def duration(self, node: Node, what: str) -> Expr:
        """A duration literal that is not negative, or an expression."""
        if has_expression(node):
            return self.typed(node, types.DURATION)
        if self.unit.reader.duration_ms(node, what) is None:
            return FAULTY.expr
        return Const(times.format_duration(times.parse_duration(text_of(node) or "")))

    def optional_duration(self, node: Node | None, what: str) -> Expr | None:
        return self.duration(node, what) if node else None

    def _warn_of_near_miss(self, key: Scalar, absent: Collection[str]) -> None:
        if meant := nearest(key.text, absent):
            message = f"{quote(key.text)} is not a declared member, and is passed on as an extra one."
            self.unit.reporter.add("warning.extra_member", key, message, f"Did you mean `{meant}`?")

    def _report(self, node: Node, problems: Iterable[Problem]) -> None:
        reporter = self.unit.reporter
        for problem in problems:
            if self.hides_a_name and self._is_unbound_name(node, problem):
                continue
            if (
                isinstance(node, Scalar)
                and "{{" not in node.text
                and problem.end - problem.start >= len(node.text)
            ):
                reporter.add(problem.code, node, problem.message, problem.help)
            elif isinstance(node, Scalar):
                reporter.add_within(
                    problem.code, node, problem.start, problem.end, problem.message, problem.help
                )
            else:
                reporter.add(problem.code, node, problem.message, problem.help)

    def _is_unbound_name(self, node: Node, problem: Problem) -> bool:
        text = text_of(node) or ""
        before, name, after = text[: problem.start], text[problem.start : problem.end], text[problem.end :]
        is_root = not before.rstrip().endswith(".") and not after.lstrip().startswith("(")
        return (
            problem.code == REFERENCE and is_root and name.isidentifier() and not self.env.explanation(name)
        )

    def _reported(self, node: Node, checked: Checked) -> Checked:
        if not checked.problems:
            return checked
        self._report(node, checked.problems)
        # Warnings stay, since `coerce` explains a type fault by them.
        return replace(checked, problems=tuple(p for p in checked.problems if p.code.startswith("warning.")))


def _member(shape: Type, name: str) -> Field:
    if isinstance(shape, types.Object):
        return shape.fields.get(name) or Field(shape.extra or types.JSON)
    return Field(shape.value if isinstance(shape, types.MapOf) else types.JSON)


def _is_refined(declared: Type) -> bool:
    return isinstance(non_null(declared), types.Refined)


def _unknown_member_help(name: str, meant: str | None) -> str | None:
    if name in ("connection", "when", "retry", "timeout", "idempotency_key"):
        return f"`{name}` goes beside the operation key, not inside its map."
    return meant and f"Did you mean `{meant}`?"
