"""The walk that gives each node of a syntax tree its type and its plan expression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, cast, get_args

from workfile_celery.expressions import calls, equality, syntax
from workfile_celery.expressions.checked import (
    REFERENCE,
    STRUCTURE,
    SYNTAX,
    TYPE,
    Checked,
    Problem,
    failed,
    list_of,
    literal_text,
    map_of,
)
from workfile_celery.expressions.coercion import NULL_HELP, coerce, conversion_help, unify
from workfile_celery.expressions.environment import NO_FACTS, RESERVED_NAMES, Environment, without_null
from workfile_celery.expressions.relations import (
    MAX_TYPE_DEPTH,
    UNKNOWN,
    assignable,
    held_type,
    may_be_null,
    member_field,
    member_type,
    non_null,
    options_of,
    outline,
    type_size,
    value_type,
    widen,
)
from workfile_celery.expressions.signatures import FUNCTIONS, LIST, item_type
from workfile_celery.expressions.syntax import Node, Word
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Apply, Cast, Const, Each, Expr, If, Member, Method, Name
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import Type, describe, nullable

_METHODS: Final = get_args(Method)
_MAX_TYPE_NODES: Final = 1_000_000
_SORT_KEYS: Final = (types.NUMBER, types.DECIMAL, types.STRING, types.TIMESTAMP, types.DURATION)
_GROUP_KEYS: Final = (types.either([*_SORT_KEYS, types.BOOL]),)
# These cannot fault, unless they are given `json` data.
_TOTAL: Final = frozenset(
    {"!", "<", "<=", ">", ">=", "in", "len", "lower", "upper", "trim", "contains", "starts_with", "ends_with"}
    | {"string", "keys", "values", "json"}
)
_KNOWN_ELSEWHERE: Final = {"None": "null", "nil": "null", "True": "true", "False": "false"}


class Inference:
    """Faults gather in `problems`; the `Checked` values that it passes around carry none."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems
        # How many of the operations so far could fault at run time.
        self.hazards = 0

    def infer(self, node: Node, env: Environment) -> Checked:
        match node:
            case syntax.Literal():
                return Checked(
                    Const(node.value), node.type, start=node.start, end=node.end, digits=node.digits
                )
            case syntax.Reference():
                return self._reference(node, env)
            case syntax.Access():
                return self._member(node, self.infer(node.of, env), node.name, env)
            case syntax.Index():
                return self._index(node, env)
            case syntax.ListLiteral():
                return list_of([self.infer(item, env) for item in node.items], node.start, node.end)
            case syntax.MapLiteral():
                return self._map(node, env)
            case syntax.Operator():
                return self._operator(node, env)
            case syntax.Call():
                return self._function(node, env) if node.subject is None else self._method(node, env)

    def items_of(self, subject: Checked, user: str) -> Type:
        """The type of the items of what must be a list."""
        given = non_null(subject.type)
        if not assignable(given, LIST):
            is_map = isinstance(given, types.MapOf | types.Object)
            help = "Take its `keys(...)` or `values(...)`." if is_map else None
            return self._fail(
                TYPE, f"`{user}` needs a list, not {describe(subject.type)}.", subject, help
            ).type
        if may_be_null(subject.type):
            message = f"`{user}` cannot take null, and this is {describe(subject.type)}."
            self._fail(TYPE, message, subject, NULL_HELP)
        return self._bounded(item_type(given), subject)

    def declare(self, name: Word, bound: Type, env: Environment) -> Environment:
        """Bind a list method's variable, or an `each` block's."""
        if name.text in RESERVED_NAMES:
            self._fail(STRUCTURE, f"`{name.text}` is a reserved name.", name, "Choose another name.")
        elif env.lookup(name.text) is not None:
            self._fail(STRUCTURE, f"`{name.text}` would shadow a binding.", name, "Choose another name.")
        elif not (name.text[0].isalpha() and len(name.text) <= 64):
            self._fail(STRUCTURE, "A name starts with a letter and has at most 64 characters.", name)
            return env.bind(name.text, bound)
        else:
            return env.bind(name.text, bound)
        # Either binding may be the one that the body means.
        return env.bind(name.text, UNKNOWN)

    def _fail(self, code: str, message: str, at: Node | Word | Checked, help: str | None = None) -> Checked:
        self.problems.append(Problem(code, message, at.start, at.end, help))
        return failed(at.start, at.end)

    def need(self, checked: Checked, target: Type, *, cast: bool = False) -> Checked:
        self.hazards += isinstance(checked.type, types.Json)
        coerced = coerce(checked, target, cast=cast)
        self.problems += coerced.problems
        return replace(coerced, problems=()) if coerced.problems else coerced

    def _note_hazard(self, name: str, operands: Sequence[Checked]) -> None:
        self.hazards += name not in _TOTAL or any(isinstance(each.type, types.Json) for each in operands)

    def _reference(self, node: syntax.Reference, env: Environment) -> Checked:
        name = node.name
        if (bound := env.lookup(name)) is not None:
            return _at(node, Name(name), bound)
        if why := env.explanation(name):
            message = why if name in why.replace("`", " ").split()[:3] else f"`{name}` {why}"
            return self._fail(REFERENCE, message.removesuffix(".") + ".", node)
        inputs = env.lookup("inputs")
        if isinstance(inputs, types.Object) and name in inputs.fields:
            help: str | None = f"Did you mean `inputs.{name}`?"
        elif name in _KNOWN_ELSEWHERE:
            help = f"Did you mean `{_KNOWN_ELSEWHERE[name]}`?"
        elif name == "steps":
            help = "Read a step's result by its id alone, as in `charge.id`."
        else:
            help = (
                did_you_mean(name, [*env.names(), "null", "true", "false"])
                or f"If it is text, quote it: '{name[:64]}'."
            )
        return self._fail(REFERENCE, f"There is no binding `{name[:64]}` here.", node, help)

    def _member(self, node: Node, of: Checked, name: Word, env: Environment) -> Checked:
        if (field := member_field(of.type, name.text)) is not None:
            read: Expr = Member(of.expr, name.text)
            if field.unchecked:
                read = Cast(read, field.type, or_null=True)
            return _narrowed(node, read, field.type if field.required else nullable(field.type), env)
        owner = outline(of.type)
        help = did_you_mean(name.text, owner.fields) if isinstance(owner, types.Object) else None
        if help is None and name.text in ("length", "size", "len", "count") and assignable(owner, LIST):
            help = "Use `len(...)`."
        elif isinstance(owner, types.ListOf) and member_type(owner.item, name.text):
            help = f"Take one item with `[0]`, or each with `.map(x, x.{name.text})`."
        self._fail(REFERENCE, f"There is no member `{name.text[:64]}` in {describe(owner, 1)}.", name, help)
        return failed(node.start, node.end)

    def _index(self, node: syntax.Index, env: Environment) -> Checked:
        of, key = self.infer(node.of, env), self.infer(node.key, env)
        name = literal_text(key)
        # Any other alternative has no such part, and gives null.
        kind = types.ListOf if isinstance(key.type, types.Int) else types.Object | types.MapOf
        shapes = options_of(outline(of.type))
        owner = next((shape for shape in shapes if isinstance(shape, kind)), outline(of.type))
        if name is not None and isinstance(owner, types.Object | types.MapOf):
            return self._member(node, of, Word(name, key.start, key.end), env)
        if isinstance(owner, types.ListOf):
            key, found = self.need(key, types.INT, cast=True), owner.item
        elif isinstance(owner, types.Object | types.MapOf):
            key, found = self.need(key, types.STRING, cast=True), _selected(owner, key.type)
        elif owner is UNKNOWN or isinstance(owner, types.Json | types.Never | types.Anything):
            is_position = assignable(non_null(key.type), types.NUMBER)
            key, found = self.need(key, types.INT if is_position else types.STRING), owner
        else:
            help = "Take part of a string with `slice`." if assignable(owner, types.STRING) else None
            self._fail(TYPE, f"Only a list or a map can be indexed, not {describe(of.type)}.", of, help)
            return failed(node.start, node.end)
        return _narrowed(node, Apply("index", (of.expr, key.expr)), nullable(found), env)

    def _map(self, node: syntax.MapLiteral, env: Environment) -> Checked:
        members: dict[str, Checked] = {}
        for key, value in node.members:
            if key.text in members:
                self._fail(SYNTAX, f"The key `{key.text[:64]}` is given twice.", key)
            members[key.text] = self.infer(value, env)
        return map_of(members, node.start, node.end)

    def _operator(self, node: syntax.Operator, env: Environment) -> Checked:
        symbol = node.symbol.text
        if symbol in ("&&", "||"):
            return self._logical(node, env)
        if symbol == "?":
            test = self.need(self.infer(node.operands[0], env), types.BOOL)
            then = self.infer(node.operands[1], env.narrow(test.when_true))
            otherwise = self.infer(node.operands[2], env.narrow(test.when_false))
            arms, joined = self._join_arms([then, otherwise], "? :")
            return replace(_at(node, If(test.expr, arms[0].expr, arms[1].expr), joined), parts=arms)
        operands = [self.infer(operand, env) for operand in node.operands]
        if symbol == "??":
            present = [replace(operand, type=non_null(operand.type)) for operand in operands[:-1]]
            arms, joined = self._join_arms([*present, operands[-1]], "??")
            return replace(_at(node, Apply("coalesce", tuple(a.expr for a in arms)), joined), parts=arms)
        if symbol in ("==", "!="):
            sides = equality.comparable(operands[0], operands[1], self.problems)
            differ = equality.null_test(*operands)
            if symbol == "==":
                return replace(_at(node, Apply("equal", sides), types.BOOL), when_false=differ)
            return replace(_at(node, Apply("not_equal", sides), types.BOOL), when_true=differ)
        self._note_hazard(symbol, operands)
        if symbol == "in":
            return _at(node, equality.membership(operands[0], operands[1], self.problems), types.BOOL)
        result = _at(node, *calls.resolve(node.symbol, operands, self.problems))
        if symbol == "!":
            return replace(result, when_true=operands[0].when_false, when_false=operands[0].when_true)
        return result

    def _logical(self, node: syntax.Operator, env: Environment) -> Checked:
        is_and = node.symbol.text == "&&"
        operands = []
        # What holds once every operand so far has passed control on, and wherever one has decided.
        passed, decided = NO_FACTS, None
        # What holds by the time that an operand could first fault.
        at_fault, hazards = None, self.hazards
        for operand in node.operands:
            test = self.need(self.infer(operand, env), types.BOOL)
            if at_fault is None and self.hazards > hazards:
                at_fault = passed | test.unless_false if is_and else NO_FACTS
            passing, deciding = (
                (test.when_true, test.when_false) if is_and else (test.when_false, test.when_true)
            )
            decided = passed | deciding if decided is None else decided & (passed | deciding)
            passed, env = passed | passing, env.narrow(passing)
            operands.append(test.expr)
        when_true, when_false = (passed, decided or NO_FACTS) if is_and else (decided or NO_FACTS, passed)
        result = _at(node, Apply("and" if is_and else "or", tuple(operands)), types.BOOL)
        unless_false = when_true if at_fault is None else at_fault
        return replace(result, when_true=when_true, when_false=when_false, unless_false=unless_false)

    def _join_arms(self, arms: Sequence[Checked], symbol: str) -> tuple[tuple[Checked, ...], Type]:
        joined, *rest = arms
        adapted = [joined]
        for arm in rest:
            unified = unify(joined, arm)
            if unified is None:
                if any(other.type is UNKNOWN for other in arms):
                    return tuple(arms), UNKNOWN
                if any(isinstance(other.type, types.Json) for other in arms):
                    return tuple(arms), types.JSON
                both = f"{describe(joined.type)} and {describe(arm.type)}"
                help = conversion_help(arm.type, non_null(joined.type))
                return tuple(arms), self._fail(
                    TYPE, f"`{symbol}` has no type for both {both}.", arm, help
                ).type
            adapted = [*(unified[:1] if len(adapted) == 1 else adapted), unified[1]]
            joined = Checked(Name("joined"), unified[2])
        return tuple(adapted), joined.type

    def _function(self, node: syntax.Call, env: Environment) -> Checked:
        name = node.name.text
        if name in _METHODS:
            help = f"Write `list.{name}(x, ...)`."
            self._fail(REFERENCE, f"`{name}` is a list method, not a function.", node.name, help)
            return failed(node.start, node.end)
        arguments = [self.infer(argument, env) for argument in node.arguments]
        if name in FUNCTIONS:
            self._note_hazard(name, arguments)
            return _at(node, *calls.resolve(node.name, arguments, self.problems))
        hints = {"now": "Expressions have no clock: use the action `time.now`.", "size": "Use `len`."}
        hint = hints.get(name) or did_you_mean(name, FUNCTIONS)
        self._fail(REFERENCE, f"There is no function `{name[:64]}`.", node.name, hint)
        return failed(node.start, node.end)

    def _method(self, node: syntax.Call, env: Environment) -> Checked:
        assert node.subject is not None
        subject, method = self.infer(node.subject, env), node.name.text
        if method not in _METHODS:
            is_function = method in FUNCTIONS
            help = f"Write `{method}(subject, ...)`." if is_function else did_you_mean(method, _METHODS)
            self._fail(REFERENCE, f"There is no method `{method[:64]}`.", node.name, help)
            return failed(node.start, node.end)
        item = self.items_of(subject, method)
        self._note_hazard(method, [subject])
        match node.arguments:
            case (syntax.Reference(name=name) as variable, body):
                pass
            case (syntax.Literal(value=None | True | False) as variable, _):
                self._fail(STRUCTURE, "That is a reserved name.", variable, "Choose another name.")
                return failed(node.start, node.end)
            case _:
                help = f"Write `.{method}(x, ...)`."
                self._fail(
                    SYNTAX, f"`{method}` takes a name for the item, then an expression.", node.name, help
                )
                return failed(node.start, node.end)
        inner = self.declare(Word(name, variable.start, variable.end), item, env)
        each, result = self._method_body(method, name, item, self.infer(body, inner))
        return _at(node, Each(cast(Method, method), subject.expr, name, each), self._bounded(result, node))

    def _bounded(self, built: Type, at: Node | Checked) -> Type:
        """A variable lets a short expression use a type many times, or nest it without end."""
        if type_size(built, _MAX_TYPE_NODES) <= _MAX_TYPE_NODES:
            return built
        message = f"The type of this has more than {MAX_TYPE_DEPTH} levels or {_MAX_TYPE_NODES} parts."
        return self._fail(SYNTAX, message, at).type

    def _method_body(self, method: str, name: str, item: Type, body: Checked) -> tuple[Expr, Type]:
        if method == "map":
            return body.expr, types.ListOf(body.type)
        if method in ("exists", "all"):
            return self.need(body, types.BOOL).expr, types.BOOL
        if method == "filter":
            for path in body.when_true:
                item = without_null(item, path[1:]) if path[0] == name else item
            return self.need(body, types.BOOL).expr, types.ListOf(item)
        keys = _SORT_KEYS if method == "sort_by" else _GROUP_KEYS
        if not any(assignable(body.type, key) for key in keys):
            wanted = "a number, string or time" if method == "sort_by" else "a scalar"
            message = f"The key of `{method}` must be {wanted}, not {describe(body.type)}."
            self._fail(TYPE, message, body, NULL_HELP if may_be_null(body.type) else None)
        if method == "group_by":
            return body.expr, types.MapOf(types.ListOf(item))
        is_time = isinstance(body.type, types.Timestamp | types.Duration)
        return Apply("order_time", (body.expr,)) if is_time else body.expr, types.ListOf(item)


def _at(node: Node, expr: Expr, found: Type) -> Checked:
    return Checked(expr, found, start=node.start, end=node.end)


def _selected(owner: types.Object | types.MapOf, key: Type) -> Type:
    """The type of the member that a computed key names. An enum may name only declared ones."""
    if (
        isinstance(owner, types.Object)
        and isinstance(key, types.Enum)
        and set(key.values) <= owner.fields.keys()
    ):
        return widen(held_type(owner.fields[name]) for name in key.values)
    return value_type(owner)


def _narrowed(node: Node, expr: Expr, found: Type, env: Environment) -> Checked:
    if may_be_null(found) and (path := equality.path_of(expr)) and env.is_known_non_null(path):
        found = non_null(found)
    return _at(node, expr, found)
