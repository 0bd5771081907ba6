"""Runs plan expressions. A tree is compiled to closures once; all that varies lives in a `_Frame`.

Members, conditions and list methods meet secrets only off their fast paths, so they always handle them.
Operations are wrapped to do so only under `sensitive`.
"""

from collections.abc import Callable, Mapping
from typing import Final, TypeAlias

from workfile_celery.errors import WorkfileError
from workfile_celery.expressions import cost, languages, secrecy
from workfile_celery.expressions.methods import run_method
from workfile_celery.expressions.operations import OPERATIONS
from workfile_celery.expressions.trimming import trimmer
from workfile_celery.plan import expressions as plan
from workfile_celery.plan import files
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.typed import FileText
from workfile_celery.plan.unloaded import Assembled, Unloaded, loaded, opened
from workfile_celery.plan.values import WITHHELD, Fault, Secret, Value, ValueWithheld, Withheld, kind_of


class _Frame(cost.Meter):
    """One evaluation. `locals` holds the names that `Let` and `Each` bind, each in a slot of its own."""

    __slots__ = ("bindings", "locals")

    def __init__(self, limit: int, bindings: Mapping[str, Value], slots: int) -> None:
        self.limit = limit
        self.spent = 0
        self.bindings = bindings
        self.locals: list[Value] = [None] * slots


_Code: TypeAlias = Callable[[_Frame], Value]
_Slots: TypeAlias = Mapping[str, int]
_GIVE_NO_ITEMS: Final = ("map", "exists", "all")


def compile_expression(
    expr: plan.Expr, *, sensitive: bool, cost_limit: int
) -> Callable[[Mapping[str, Value]], Value]:
    """A thread-safe function from bindings to the value of `expr`. Its only exception is `Fault`,
    or `WorkfileError` if this process cannot evaluate a foreign language.

    With `sensitive`, any part of a binding may be a `Secret` or `WITHHELD`. Compiling never raises.
    """
    compiler = _Compiler(sensitive)
    try:
        code = compiler.compile(expr, {})
    except Exception as error:
        code = _faulting(_unforeseen(error))
    slots = compiler.slots

    def evaluate(bindings: Mapping[str, Value]) -> Value:
        try:
            return code(_Frame(cost_limit, bindings, slots))
        except (Fault, WorkfileError):
            raise
        except Exception as error:
            message = _unforeseen(error)
        # Raised out here so that it does not keep the original, whose text may quote a secret.
        raise Fault(message)

    return evaluate


def _unforeseen(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "The expression or its data is nested too deeply."
    return f"The expression could not be evaluated ({type(error).__name__})."


def _faulting(message: str) -> _Code:
    def run(frame: _Frame) -> Value:
        raise Fault(message)

    return run


def _verdict(value: Value) -> bool | None:
    """The truth of a condition that is not a plain bool; None if it is withheld."""
    if value is WITHHELD:
        return None
    plain = value.value if type(value) is Secret else value
    if type(plain) is not bool:
        raise Fault(f"A condition must be a bool, not {kind_of(plain)}.")
    return plain


class _Compiler:
    def __init__(self, sensitive: bool) -> None:
        self._sensitive = sensitive
        self.slots = 0
        # The price of all that has been compiled so far, from which a list method learns its body's.
        self._price = 0

    def compile(self, expr: plan.Expr, scope: _Slots) -> _Code:
        code = self._reach(expr, scope)
        return _loading(code) if _may_be_unloaded(expr) else code

    def _reach(self, expr: plan.Expr, scope: _Slots) -> _Code:
        """As `compile`, but what the expression only picks from a binding is left unloaded."""
        self._price += cost.NODE
        match expr:
            case plan.Const(value=value):
                return lambda frame: value
            case plan.Name(name=name) if name in scope:
                slot = scope[name]
                return lambda frame: frame.locals[slot]
            case plan.Name(name=name):
                return _binding(name)
            case plan.Member():
                return _member(self._reach(expr.of, scope), expr.name)
            case plan.MakeList():
                self._price += cost.ITEM
                items = [self.compile(item, scope) for item in expr.items]
                return lambda frame: [item(frame) for item in items]
            case plan.MakeMap():
                return self._map(expr, scope)
            case plan.Cast():
                return self._cast(expr, scope)
            case plan.Trim():
                return _trim(self.compile(expr.of, scope), trimmer(expr.known, expr.to))
            case plan.Let():
                return self._let(expr, scope)
            case plan.If():
                return _if(*(self.compile(part, scope) for part in (expr.test, expr.then, expr.otherwise)))
            case plan.Each():
                return self._each(expr, scope)
            case plan.Foreign():
                return self._foreign(expr, scope)
            case plan.Apply(operation="index" | "len", operands=(of, *rest)):
                operands = [_opening(self._reach(of, scope)), *(self.compile(part, scope) for part in rest)]
                return self._apply(expr.operation, operands)
            case plan.Apply():
                return self._apply(expr.operation, [self.compile(part, scope) for part in expr.operands])

    def _slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _map(self, expr: plan.MakeMap, scope: _Slots) -> _Code:
        self._price += cost.ITEM * (2 + len(expr.members))
        # Sorted, so that the same fault comes first whether or not the plan has been through storage.
        members = [
            (name, self.compile(expr.members[name], scope)) for name in expr.order or sorted(expr.members)
        ]
        omit_null = frozenset(expr.omit_null)
        if not omit_null:
            return lambda frame: {name: member(frame) for name, member in members}
        return lambda frame: {
            name: value
            for name, member in members
            if (value := member(frame)) is not None or name not in omit_null
        }

    def _cast(self, expr: plan.Cast, scope: _Slots) -> _Code:
        of, check = self.compile(expr.of, scope), conformer(expr.to, omit_nulls=not expr.or_null)

        def run(frame: _Frame) -> Value:
            value = of(frame)
            frame.walk(value)
            try:
                return check(value)
            except ValueWithheld:
                return WITHHELD
            except Mismatch as mismatch:
                if Withheld in secrecy.hidden_kinds(frame, value):
                    return WITHHELD
                if expr.or_null:
                    return None
                raise Fault(mismatch.describe("The value") + ".") from None

        return run

    def _let(self, expr: plan.Let, scope: _Slots) -> _Code:
        slots = {name: self._slot() for name in sorted(expr.bindings)}
        values = [(slot, self.compile(expr.bindings[name], scope)) for name, slot in slots.items()]
        body = self.compile(expr.body, {**scope, **slots})

        def run(frame: _Frame) -> Value:
            for slot, value in values:
                frame.locals[slot] = value(frame)
            return body(frame)

        return run

    def _each(self, expr: plan.Each, scope: _Slots) -> _Code:
        of, slot, method = self._reach(expr.of, scope), self._slot(), expr.method
        before = self._price
        body = self.compile(expr.body, {**scope, expr.name: slot})
        price = cost.NODE + self._price - before
        self._price = before + cost.ITEM

        def run(frame: _Frame) -> Value:
            def for_item(item: Value) -> Value:
                frame.charge(price)
                frame.locals[slot] = item
                return body(frame)

            subject = of(frame)
            if type(subject) is Assembled and method in _GIVE_NO_ITEMS:
                return run_method(frame, method, subject.parts, for_item)
            return run_method(frame, method, loaded(subject), for_item)

        return run

    def _foreign(self, expr: plan.Foreign, scope: _Slots) -> _Code:
        arguments = [(name, self.compile(expr.arguments[name], scope)) for name in sorted(expr.arguments)]
        otherwise = self.compile(expr.otherwise, scope) if expr.otherwise else None
        function: languages.Function | None = None

        def run(frame: _Frame) -> Value:
            nonlocal function
            function = function or languages.prepare(expr.language, expr.source, frame.limit)
            given = {name: argument(frame) for name, argument in arguments}
            try:
                return function(given)
            except Fault as fault:
                if otherwise is None or fault.code != "flow.expression":
                    raise
            return otherwise(frame)

        return run

    def _apply(self, name: str, operands: list[_Code]) -> _Code:
        if name in ("and", "or"):
            return _logical(operands, decisive=name == "or")
        if name == "coalesce":
            return _coalesce(operands)
        operation = secrecy.guarded(name, OPERATIONS[name]) if self._sensitive else OPERATIONS[name]
        match operands:
            case [only]:
                return lambda frame: operation(frame, only(frame))
            case [left, right]:
                return lambda frame: operation(frame, left(frame), right(frame))
        return lambda frame: operation(frame, *[operand(frame) for operand in operands])


def _may_be_unloaded(expr: plan.Expr) -> bool:
    return isinstance(expr, plan.Name | plan.Member) or (
        isinstance(expr, plan.Apply) and expr.operation == "index"
    )


def _loading(code: _Code) -> _Code:
    def run(frame: _Frame) -> Value:
        value = code(frame)
        return value.load() if isinstance(value, Unloaded) else value

    return run


def _opening(code: _Code) -> _Code:
    return lambda frame: opened(code(frame))


def _binding(name: str) -> _Code:
    def run(frame: _Frame) -> Value:
        try:
            return frame.bindings[name]
        except KeyError:
            raise Fault(f"There is no binding `{name}`.") from None

    return run


def _member(of: _Code, name: str) -> _Code:
    def run(frame: _Frame) -> Value:
        owner = of(frame)
        if type(owner) is not dict:
            owner = opened(owner)
        if type(owner) is dict:
            return owner.get(name)
        if type(owner) is Secret and type(owner.value) is dict:
            return secrecy.secret_part(owner.value.get(name))
        if type(owner) is FileText:
            return getattr(owner, name) if name in files.MEMBERS else None
        if type(owner) is Secret and type(owner.value) is FileText:
            return secrecy.secret_part(getattr(owner.value, name) if name in files.MEMBERS else None)
        return WITHHELD if owner is WITHHELD else None

    return run


def _trim(of: _Code, trim: Callable[[Value], Value]) -> _Code:
    def run(frame: _Frame) -> Value:
        value = of(frame)
        frame.walk(value)
        return trim(value)

    return run


def _if(test: _Code, then: _Code, otherwise: _Code) -> _Code:
    def run(frame: _Frame) -> Value:
        value = test(frame)
        if value is True:
            return then(frame)
        if value is False:
            return otherwise(frame)
        if (verdict := _verdict(value)) is None:
            return WITHHELD
        return secrecy.derived(frame, (then if verdict else otherwise)(frame))

    return run


def _logical(operands: list[_Code], *, decisive: bool) -> _Code:
    def run(frame: _Frame) -> Value:
        for operand in operands:
            value = operand(frame)
            if type(value) is not bool and (value := _verdict(value)) is None:
                return WITHHELD
            if value is decisive:
                return decisive
        return not decisive

    return run


def _coalesce(operands: list[_Code]) -> _Code:
    def run(frame: _Frame) -> Value:
        for operand in operands:
            if (value := operand(frame)) is not None:
                return value
        return None

    return run
