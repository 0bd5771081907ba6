"""Resolving an operator or function, by the static types of its arguments, to an operation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from workfile_celery.expressions.checked import (
    STRUCTURE,
    TYPE,
    Checked,
    Problem,
    literal_digits,
    literal_text,
)
from workfile_celery.expressions.coercion import MIXTURE_HELP, NULL_HELP, coerce, conversion_help
from workfile_celery.expressions.operations.calendar import parse_time_of_day
from workfile_celery.expressions.operations.exact import ROUNDING_RULES
from workfile_celery.expressions.relations import (
    UNKNOWN,
    Misfit,
    assignable,
    fit,
    may_be_null,
    non_null,
    options_of,
    widen,
)
from workfile_celery.expressions.signatures import FUNCTIONS, LIST, MAP, OPERATORS, Signature, item_type
from workfile_celery.expressions.strftime import find_zone, write_time, zone_names
from workfile_celery.expressions.syntax import Word
from workfile_celery.plan import times, types
from workfile_celery.plan.expressions import Apply, Cast, Const, Expr, MakeList
from workfile_celery.plan.patterns import compile_pattern
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import Type, describe

_READ_FROM_TEXT = ("timestamp", "duration", "decimal", "uuid", "date")
# Which argument of a function is a time zone.
_ZONE_AT = {"format_time": 2, "date": 1, "add_days": 2, "add_months": 2, "start_of_day": 1, "local_time": 2}


@dataclass(frozen=True, slots=True)
class _Match:
    signature: Signature
    parameters: tuple[Type, ...]

    def result(self, arguments: Sequence[Checked]) -> Type:
        result = self.signature.result
        return result([argument.type for argument in arguments]) if callable(result) else result


def resolve(name: Word, arguments: Sequence[Checked], problems: list[Problem]) -> tuple[Expr, Type]:
    """`name` is a key of `OPERATORS` or `FUNCTIONS`. Faults are added to `problems`."""
    signatures = OPERATORS.get(name.text) or FUNCTIONS[name.text]
    candidates = [match for s in signatures if (match := _with_count(s, len(arguments)))]
    if not candidates:
        problems.append(Problem(TYPE, _wrong_count(name.text, signatures, arguments), name.start, name.end))
        return Const(None), UNKNOWN
    problems += _literal_problems(name.text, arguments)
    if any(argument.type is UNKNOWN for argument in arguments):
        return Const(None), UNKNOWN
    if name.text == "timestamp" and isinstance(non_null(arguments[0].type), types.Date):
        # A date is assignable to a string, but its text is never a timestamp.
        message = "`timestamp` cannot take a date, which has no time or zone."
        help = conversion_help(types.DATE, types.TIMESTAMP)
        problems.append(Problem(TYPE, message, arguments[0].start, arguments[0].end, help))
        return Const(None), UNKNOWN
    if any(match.parameters[:2] == (types.DATE, types.DATE) for match in candidates):
        arguments = _with_dates(arguments, problems)
    if matches := _matches(candidates, arguments):
        return _operation(name.text, matches[0], arguments, problems), _result(matches, arguments)
    if found := _for_every_alternative(name.text, candidates, arguments):
        return found
    problems += _mismatches(name, arguments, candidates)
    return Const(None), UNKNOWN


def _with_dates(arguments: Sequence[Checked], problems: list[Problem]) -> Sequence[Checked]:
    """Read the literals beside a date as dates. As text, a mistyped one would be ordered without a word."""
    if not any(isinstance(argument.type, types.Date) for argument in arguments):
        return arguments
    read = [each if literal_text(each) is None else coerce(each, types.DATE) for each in arguments]
    problems += (problem for each in read for problem in each.problems)
    return [replace(each, problems=()) for each in read]


def _matches(candidates: list[_Match], arguments: Sequence[Checked]) -> list[_Match]:
    taking = [m for m in candidates if all(map(_takes, arguments, m.parameters))]
    if fitting := [m for m in taking if all(map(assignable, (a.type for a in arguments), m.parameters))]:
        return fitting
    # A literal is a decimal only beside one, or `'1' + 1` would pass.
    return taking if _has(arguments, types.Decimal) else [m for m in taking if not _is_exact(m)]


def _has(arguments: Sequence[Checked], kind: type) -> bool:
    """Whether an argument, or an item of one, may be of this kind."""
    return any(isinstance(option, kind) for each in arguments for option in options_of(item_type(each.type)))


def _is_exact(match: _Match) -> bool:
    return isinstance(item_type(match.parameters[0]), types.Decimal)


def _for_every_alternative(
    name: str, candidates: list[_Match], arguments: Sequence[Checked]
) -> tuple[Expr, Type] | None:
    """The call on a subject that has one of several types, if one operation serves them all."""
    subject, *others = arguments
    if name == "string" and isinstance(subject.type, types.Anything):
        return Apply("text", (subject.expr,)), types.STRING
    if name == "flatten" and isinstance(subject.type, types.ListOf):
        # An item that is no list stays as it is, so `flatten([to])` makes a list of one address or many.
        item = subject.type.item
        if isinstance(item, types.Either) and any(isinstance(o, types.ListOf) for o in item.options):
            return Apply("flatten", (subject.expr,)), types.ListOf(item_type(item))
    if not isinstance(subject.type, types.Either):
        return None
    calls = []
    for option in subject.type.options:
        given = [replace(subject, type=option, parts=()), *others]
        if not (matches := _matches(candidates, given)):
            return None
        calls.append((_operation(name, matches[0], given, []), _result(matches, given)))
    exprs, results = zip(*calls, strict=True)
    return (exprs[0], widen(results)) if all(expr == exprs[0] for expr in exprs) else None


def _with_count(signature: Signature, count: int) -> _Match | None:
    parameters = signature.parameters
    if signature.repeats_last:
        parameters += parameters[-1:] * (count - len(parameters))
    return _Match(signature, parameters) if len(parameters) == count else None


def _takes(argument: Checked, parameter: Type) -> bool:
    # One `json` item makes a literal a `list[json]`, so its other items are looked at one by one.
    if not isinstance(argument.expr, MakeList) and assignable(argument.type, parameter):
        return True
    return not coerce(argument, parameter, cast=False).problems


def _result(matches: list[_Match], arguments: Sequence[Checked]) -> Type:
    """The first match decides, unless only the run will know which of them applies."""
    first = matches[0].result(arguments)
    checks = [fit(a.type, p) for a, p in zip(arguments, matches[0].parameters, strict=True)]
    if True in checks and any(type(other.result(arguments)) is not type(first) for other in matches[1:]):
        return types.JSON
    if len(matches) > 1 and any(isinstance(argument.type, types.Never) for argument in arguments):
        return types.NEVER
    return UNKNOWN if len(matches) > 1 and _lists_unknown(arguments[0].type) else first


def _lists_unknown(t: Type) -> bool:
    return isinstance(t, types.ListOf) and t.item is UNKNOWN


def _operation(name: str, match: _Match, arguments: Sequence[Checked], problems: list[Problem]) -> Expr:
    is_text = len(arguments) == 1 and literal_text(arguments[0]) is not None
    if name == "timestamp" and is_text:
        # The function takes more spellings than a literal does. What it refuses is reported below.
        with suppress(ValueError):
            return Const(times.format_timestamp(times.read_written_time(literal_text(arguments[0]) or "")))
    if (name in _READ_FROM_TEXT and is_text) or (name == "decimal" and literal_digits(arguments[0])):
        folded = coerce(arguments[0], match.result(arguments))
        problems += folded.problems
        return folded.expr
    if name == "json":
        return Cast(arguments[0].expr, types.JSON)
    operation = match.signature.operation or name
    # Operations check their own operands, but these return them, so they must be in normal form.
    is_extreme = name in ("min", "max") and len(arguments) > 1
    cast = operation in ("min_time", "max_time", "sort_time") or (
        match.parameters[0] is types.DATE and operation in ("min", "max")
    )
    pairs = zip(arguments, match.parameters, strict=True)
    if _is_exact(match) and name not in ("string", "int", "number", "decimal"):
        operands = tuple(_exactly(argument, parameter) for argument, parameter in pairs)
    else:
        operands = tuple(coerce(argument, parameter, cast=cast).expr for argument, parameter in pairs)
    applied = Apply(operation, (MakeList(operands),) if is_extreme else operands)
    # The sum of no decimals would be an int.
    return Apply("decimal", (applied,)) if name == "sum" and _is_exact(match) else applied


def _exactly(argument: Checked, parameter: Type) -> Expr:
    """Where an int has joined a decimal, the value may still be an int, and `1 / 3` must not give a float."""
    expr = coerce(argument, parameter, cast=False).expr
    is_exact = isinstance(expr, Apply) and expr.operation == "decimal"
    return expr if is_exact or not isinstance(item_type(parameter), types.Decimal) else Cast(expr, parameter)


def _literal_problems(name: str, arguments: Sequence[Checked]) -> list[Problem]:
    problems = []
    for position, argument in enumerate(arguments):
        if (text := literal_text(argument)) is None:
            continue
        try:
            if (name, position) == ("matches", 1):
                compile_pattern(text)
            elif (name, position) == ("format_time", 1):
                write_time(times.EPOCH, text)
            elif position == _ZONE_AT.get(name):
                find_zone(text)
            elif (name, position) == ("local_time", 1):
                parse_time_of_day(text)
            elif (name, position) == ("round", 2) and text not in ROUNDING_RULES:
                message = f"The rule of `round` must be one of {', '.join(ROUNDING_RULES)}."
                help = did_you_mean(text, ROUNDING_RULES)
                problems.append(Problem(STRUCTURE, message, argument.start, argument.end, help))
        except ValueError as error:
            subject = "The pattern is not valid RE2" if name == "matches" else f"`{name}` cannot use this"
            help = did_you_mean(text, sorted(zone_names())) if position == _ZONE_AT.get(name) else None
            message = f"{subject}: {str(error)[:200]}."
            problems.append(Problem(STRUCTURE, message, argument.start, argument.end, help))
    return problems


def _wrong_count(name: str, signatures: list[Signature], arguments: Sequence[Checked]) -> str:
    counts = " or ".join(map(str, sorted({len(signature.parameters) for signature in signatures})))
    more = " or more" if any(signature.repeats_last for signature in signatures) else ""
    return f"`{name}` takes {counts}{more} argument{'s' * (counts != '1')}, not {len(arguments)}."


def _mismatches(name: Word, arguments: Sequence[Checked], candidates: list[_Match]) -> list[Problem]:
    """Blame the arguments that can be blamed, and otherwise their combination."""
    if not _has(arguments, types.Decimal):
        candidates = [match for match in candidates if not _is_exact(match)]
    if not _has(arguments, types.Date) and any(match.parameters[0] is types.STRING for match in candidates):
        candidates = [match for match in candidates if match.parameters[0] is not types.DATE]
    for match in candidates:
        pairs = [(a, p) for a, p in zip(arguments, match.parameters, strict=True) if not _takes(a, p)]
        if all(_is_only_null(argument.type, parameter) for argument, parameter in pairs):
            return [_null_problem(name.text, argument) for argument, _ in pairs]
    if len(candidates) == 1 or len(arguments) == 1:
        problems: list[Problem] = []
        for position, argument in enumerate(arguments):
            wanted = [match.parameters[position] for match in candidates]
            if any(_takes(argument, parameter) for parameter in wanted):
                continue
            if assignable(argument.type, wanted[0]) or _spells_days(argument, wanted[0]):
                problems += coerce(argument, wanted[0], cast=False).problems
            else:
                message = f"`{name.text}` needs {_either(wanted)} here, not {describe(argument.type)}."
                is_mixed = isinstance(non_null(item_type(argument.type)), types.Either | types.Anything)
                has_help = len(wanted) == 1 or is_mixed
                help = _help(name.text, non_null(argument.type), wanted[0]) if has_help else None
                problems.append(Problem(TYPE, message, argument.start, argument.end, help))
        return problems
    given = " and ".join(describe(argument.type) for argument in arguments[:4])
    forms = "; ".join(dict.fromkeys(", ".join(map(_parameter, m.parameters[:3])) for m in candidates))
    help = f"Nothing converts implicitly. It takes: {forms}."
    if _has(arguments, types.Decimal) and _has(arguments, types.Number):
        help = MIXTURE_HELP
    elif _has(arguments, types.Decimal) and _has(arguments, types.String):
        help = "Convert one side with `string(...)` or `decimal(...)`."
    elif _has(arguments, types.Date) and _has(arguments, types.Timestamp):
        help = conversion_help(types.TIMESTAMP, types.DATE) or help
    elif _has(arguments, types.Date) and name.text in ("+", "-"):
        help = "Count with dates by `add_days`, `add_months` and `days_between`."
    for argument in arguments:
        if isinstance(present := non_null(argument.type), types.Either | types.Anything):
            help = conversion_help(present, types.JSON) or help
    return [Problem(TYPE, f"`{name.text}` cannot take {given}.", arguments[0].start, arguments[-1].end, help)]


def _spells_days(argument: Checked, parameter: Type) -> bool:
    """Whether it is a literal for dates or weekdays, whose own fault says more than its type does."""
    is_written = isinstance(argument.expr, MakeList) or literal_text(argument) is not None
    return is_written and isinstance(item_type(parameter), types.Date | types.Enum)


def _is_only_null(given: Type, parameter: Type) -> bool:
    found = fit(given, parameter)
    return isinstance(given, types.Null) or (isinstance(found, Misfit) and found.only_null)


def _null_problem(name: str, argument: Checked) -> Problem:
    help = NULL_HELP if may_be_null(argument.type) else "Drop the nulls with `.filter(x, x != null)`."
    message = f"`{name}` cannot take null, and this is {describe(argument.type)}."
    return Problem(TYPE, message, argument.start, argument.end, help)


def _help(name: str, given: Type, wanted: Type) -> str | None:
    if name in ("add_days", "add_months") and (type(given), type(wanted)) == (types.Timestamp, types.Date):
        return f"The days of a timestamp depend on the zone: write `{name}(timestamp, count, zone)`."
    if name == "date" and isinstance(given, types.Timestamp):
        return conversion_help(given, types.DATE)
    if name == "contains" and isinstance(given, types.ListOf):
        return "Search a list with `item in list`."
    if name == "join" and isinstance(given, types.ListOf):
        return "Convert the items with `.map(x, string(x))`."
    return conversion_help(given, wanted)


def _parameter(t: Type) -> str:
    if t is LIST or t is MAP:
        return "list" if t is LIST else "map"
    return f"list[{_parameter(t.item)}]" if isinstance(t, types.ListOf) else describe(t)


def _either(wanted: list[Type]) -> str:
    *others, last = dict.fromkeys(map(_parameter, wanted))
    return f"{', '.join(others)} or {last}" if others else last
