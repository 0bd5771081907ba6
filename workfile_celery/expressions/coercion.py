"""Fitting a checked expression to the type that its place needs."""

from dataclasses import replace
from typing import Final

from workfile_celery.expressions.checked import (
    DOLLAR_SIGN,
    TYPE,
    Checked,
    Problem,
    literal,
    literal_digits,
    literal_text,
)
from workfile_celery.expressions.relations import (
    UNKNOWN,
    Misfit,
    fit,
    is_omissible,
    join,
    needs_trim,
    non_null,
    options_of,
    static,
)
from workfile_celery.plan import times, types
from workfile_celery.plan.expressions import Apply, Cast, Const, Expr, If, MakeList, MakeMap, Trim
from workfile_celery.plan.spelling import did_you_mean, nearest
from workfile_celery.plan.typed import DateText, DecimalText, UuidText
from workfile_celery.plan.types import Type

NULL_HELP = "Give a default with `??`, or test it with `!= null` first."

MIXTURE_HELP = "A number is not exact. Convert one side with `decimal(...)` or `number(...)`."

# The types that a string literal can become.
WRITTEN_AS_TEXT: Final = (types.Enum, types.Timestamp, types.Duration, types.Decimal, types.Uuid, types.Date)
_TYPED: Final[dict[type, type[DecimalText | UuidText | DateText]]] = {
    types.Decimal: DecimalText,
    types.Uuid: UuidText,
    types.Date: DateText,
}

_UNDECLARED_HELP = (
    "An undeclared member can be anything. Give the schema `additionalProperties`, "
    "or have the run check the value with `json(...)`."
)


def coerce(checked: Checked, target: Type, *, cast: bool = True) -> Checked:
    """`checked` as a value of `target`, with its own problems and any `document.type` ones added.

    A string literal becomes one of `WRITTEN_AS_TEXT`, and a number literal a decimal, also inside list and
    map literals, `? :` and `??`.
    A `Cast` is added where a run must check or convert, unless `cast` is false.
    `target` may be a declared type, whose defaulted fields can then be left out.
    """
    if checked.type is UNKNOWN or target is UNKNOWN:
        return checked
    coercion = _Coercion()
    expr = coercion.visit(checked, target, "")
    problems = checked.problems + tuple(coercion.problems)
    if coercion.problems and (dollar := [p for p in checked.problems if p.code == DOLLAR_SIGN]):
        message = f"The value must be {types.describe(target)}, but the `$` of `${{{{` makes it a string."
        problems = (replace(dollar[0], code=TYPE, message=message, help="Write `{{ }}` without the `$`."),)
    if cast and coercion.needs_check and not coercion.problems:
        expr = Cast(expr, target)
    return replace(checked, expr=expr, type=target, problems=problems, parts=())


def unify(left: Checked, right: Checked) -> tuple[Checked, Checked, Type] | None:
    """Two operands and their join, reading literals in one as the other's enums and times."""
    joined = join(left.type, right.type)
    reads_literals = any(isinstance(non_null(each.type), (types.Enum, *_TYPED)) for each in (left, right))
    if joined is None or reads_literals:
        if adapted := _adapt(right, left.type):
            return left, adapted, left.type
        if adapted := _adapt(left, right.type):
            return adapted, right, right.type
    if joined is not None and isinstance(non_null(joined), types.Decimal):
        return _as_decimal(left), _as_decimal(right), joined
    return None if joined is None else (left, right, joined)


def _as_decimal(operand: Checked) -> Checked:
    if not isinstance(non_null(operand.type), types.Int):
        return operand
    wanted = types.nullable(types.DECIMAL) if isinstance(operand.type, types.Nullable) else types.DECIMAL
    return replace(operand, expr=Cast(operand.expr, wanted), type=wanted, parts=())


def _adapt(operand: Checked, target: Type) -> Checked | None:
    coercion = _Coercion()
    expr = coercion.visit(operand, target, "")
    if coercion.problems or coercion.needs_check or not coercion.read_literal:
        return None
    return replace(operand, expr=expr, type=target, parts=())


def conversion_help(source: Type, target: Type) -> str | None:
    match source, target:
        case (types.Anything(), _) | (types.ListOf(item=types.Nullable(inner=types.Anything())), _):
            return _UNDECLARED_HELP
        case (types.Either(), _) | (types.ListOf(item=types.Either()), _):
            return "Convert it to one type, or have the run check it with `json(...)`."
        case (types.String(), types.Int() | types.Number() | types.Timestamp() | types.Duration()) | (
            types.String(),
            types.Decimal() | types.Uuid() | types.Date(),
        ):
            return f"Convert it with `{types.describe(target)}(...)`."
        case (types.Number(), types.Decimal()) | (types.Decimal(), types.Number()):
            return f"A number is not exact, so write `{types.describe(target)}(...)` to convert it."
        case types.File(), types.String():
            return "Take its `.name`, or read its content with `files.read`."
        case types.String(), types.File():
            return "A file comes from an input, or from a step such as `http.download` or `files.fetch`."
        case types.Timestamp(), types.Date():
            return "Take its date in a zone with `date(timestamp, zone)`."
        case types.Date(), types.Timestamp():
            return "Choose a moment of the day with `start_of_day` or `local_time`."
        case types.Number() | types.Decimal(), types.Int():
            return "Convert it with `round`, `floor`, `ceil` or `int`."
        case (
            types.Int()
            | types.Number()
            | types.Decimal()
            | types.Bool()
            | types.Timestamp()
            | types.Duration(),
            types.String(),
        ):
            return "Convert it with `string(...)`."
        case types.ListOf() | types.MapOf() | types.Object(), types.String():
            return "Write it as text with `to_json(...)`."
        case types.Int() | types.Number(), types.Duration():
            return "A duration has a unit, as in `30s`."
        case _, types.Bool():
            return "No other value counts as true or false: write a comparison."
    return None


def _is_written_as(expr: Expr, option: Type) -> bool:
    if isinstance(expr, MakeList):
        return isinstance(option, types.ListOf)
    if isinstance(expr, MakeMap):
        return isinstance(option, types.MapOf | types.Object)
    return isinstance(option, WRITTEN_AS_TEXT)


def _takes_digits(wanted: Type, number: Checked) -> bool:
    """Whether a number literal is a decimal here. Among alternatives it stays a number if it can."""
    kinds = set(map(type, options_of(wanted)))
    return types.Decimal in kinds and kinds.isdisjoint({types.Number, type(number.type)})


class _Coercion:
    def __init__(self, *, in_alternative: bool = False) -> None:
        self._in_alternative = in_alternative
        self.problems: list[Problem] = []
        self.needs_check = False
        self.read_literal = False

    def visit(self, checked: Checked, target: Type, where: str) -> Expr:
        if isinstance(checked.expr, Const) and isinstance(checked.expr.value, list | dict):
            checked = literal(checked.expr.value, checked.start, checked.end)
        wanted = non_null(static(target))
        text = literal_text(checked)
        if text is not None and isinstance(wanted, WRITTEN_AS_TEXT):
            return self._text(checked, text, wanted, where)
        if (digits := literal_digits(checked)) and _takes_digits(wanted, checked):
            return self._text(checked, digits, types.DECIMAL, where)
        match checked.expr, wanted:
            case MakeList(items=items), types.ListOf(item=item) if len(items) == len(checked.parts):
                parts = enumerate(checked.parts)
                return MakeList(tuple(self.visit(part, item, f"{where}[{at}]") for at, part in parts))
            case MakeMap() as made, types.MapOf(value=value) if len(made.members) == len(checked.parts):
                return self._members(checked, made, types.Object(extra=value), where)
            case MakeMap() as made, types.Object() as shape if len(made.members) == len(checked.parts):
                return self._members(checked, made, shape, where)
        if checked.parts and (arms := self._arms(checked, target, where)):
            return arms
        found = fit(checked.type, target, in_alternative=self._in_alternative)
        is_literal = text is not None or isinstance(checked.expr, MakeList | MakeMap)
        if isinstance(wanted, types.Either) and is_literal and found is not False:
            chosen = self._alternative(checked, wanted, where, fits=found is True)
            if chosen is not None:
                return chosen
        if isinstance(found, Misfit):
            help = None if found.where else conversion_help(non_null(checked.type), wanted)
            self._report(checked, where + found.where, found.problem, NULL_HELP if found.only_null else help)
        self.needs_check |= found is True
        if found is True and needs_trim(checked.type, target, in_alternative=self._in_alternative):
            return Trim(checked.expr, checked.type, target)
        return checked.expr

    def _alternative(self, checked: Checked, wanted: types.Either, where: str, *, fits: bool) -> Expr | None:
        """A literal as the first alternative that takes it, or as the only one of its kind."""
        tried = []
        for option in wanted.options:
            if _is_written_as(checked.expr, option):
                attempt = _Coercion(in_alternative=True)
                tried.append((attempt, attempt.visit(checked, option, where)))
        taken = [each for each in tried if not each[0].problems]
        if not taken and (fits or len(tried) != 1):
            return None
        attempt, expr = (taken or tried)[0]
        self._absorb(attempt)
        return expr

    def _absorb(self, other: "_Coercion") -> None:
        self.problems += other.problems
        self.needs_check |= other.needs_check
        self.read_literal |= other.read_literal

    def _arms(self, checked: Checked, target: Type, where: str) -> Expr | None:
        arms = _Coercion(in_alternative=self._in_alternative)
        expr: Expr
        match checked.expr:
            case If(test=test):
                expr = If(test, *(arms.visit(part, target, where) for part in checked.parts))
            case Apply(operation="coalesce"):
                *tried, last = checked.parts
                operands = [arms.visit(part, types.nullable(target), where) for part in tried]
                expr = Apply("coalesce", (*operands, arms.visit(last, target, where)))
            case _:
                return None
        if arms.problems and not isinstance(fit(checked.type, target), Misfit):
            return None
        self._absorb(arms)
        return expr

    def _text(self, checked: Checked, text: str, wanted: Type, where: str) -> Expr:
        self.read_literal = True
        try:
            if isinstance(wanted, types.Timestamp):
                return Const(times.format_timestamp(times.parse_timestamp(text)))
            if isinstance(wanted, types.Duration):
                return Const(times.format_duration(times.parse_duration(text)))
            if kind := _TYPED.get(type(wanted)):
                # A plan is JSON, so it holds the text and the conversion.
                return Apply(kind.tag, (Const(str(kind.parse(text))),))
        except ValueError as error:
            self._report(checked, where, f"is not a {types.describe(wanted)}: {error}")
        if isinstance(wanted, types.Enum) and text not in wanted.values:
            problem = f"must be in {types.describe(wanted)}, and {text[:60]!r} is not"
            self._report(checked, where, problem, did_you_mean(text, wanted.values))
        return checked.expr

    def _members(self, checked: Checked, made: MakeMap, shape: types.Object, where: str) -> Expr:
        members = {}
        omit_null = set(made.omit_null)
        missing = [name for name in shape.fields if name not in made.members]
        for name, part in zip(made.members, checked.parts, strict=True):
            field = shape.fields.get(name)
            wanted = field.type if field else shape.extra or types.JSON
            if field is None and shape.closed:
                self._report(part, f"{where}.{name}", "is not allowed", did_you_mean(name, missing))
                # One slip of the pen is one fault, not also a missing member.
                if (meant := nearest(name, missing)) is not None:
                    missing.remove(meant)
            elif field and is_omissible(field) and isinstance(part.type, types.Nullable):
                omit_null.add(name)
                wanted = types.nullable(wanted)
            members[name] = self.visit(part, wanted, f"{where}.{name}")
        for name in missing:
            if shape.fields[name].required:
                self._report(checked, f"{where}.{name}", "is required")
        return MakeMap(members, tuple(sorted(omit_null)))

    def _report(self, checked: Checked, where: str, problem: str, help: str | None = None) -> None:
        subject = f"`{where.removeprefix('.')}` of the value" if where else "The value"
        self.problems.append(Problem(TYPE, f"{subject} {problem}.", checked.start, checked.end, help))
