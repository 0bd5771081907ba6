"""The keywords that schemas and field declarations share: constraints, `default`, `examples`, `sensitive`."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Final

from msgspec import UNSET

from workfile_celery.expressions.relations import UNKNOWN, non_null, outline, static
from workfile_celery.formats.budget import Budget
from workfile_celery.formats.diagnostics import TYPE
from workfile_celery.formats.tree import ListNode, Node, Scalar, descend, is_null, to_value, to_written
from workfile_celery.formats.workfile.reader import Reader
from workfile_celery.formats.workfile.type_syntax import UNRESERVED_SCALARS
from workfile_celery.plan import types
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.patterns import compile_pattern
from workfile_celery.plan.typed import Numeral, untyped
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import WITHHELD, Value, conceal, reveal

_STRINGS: Final = ("strings", (types.String, types.Enum, types.Uuid, types.Date))
_NUMBERS: Final = ("numbers", (types.Int, types.Number, types.Decimal))
_LISTS: Final = ("lists", (types.ListOf,))
_MAPS: Final = ("objects and maps", (types.Object, types.MapOf))
_SIZES: Final = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_APPLIES_TO: Final[dict[str, tuple[str, tuple[type, ...]]]] = {
    **dict.fromkeys(("pattern", "minLength", "maxLength"), _STRINGS),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), _NUMBERS),
    **dict.fromkeys(("minItems", "maxItems", "uniqueItems"), _LISTS),
    **dict.fromkeys(("minProperties", "maxProperties"), _MAPS),
}
_FORMATS: Final[dict[str, Type]] = {
    "date-time": types.TIMESTAMP,
    "duration": types.DURATION,
    **UNRESERVED_SCALARS,
}
# Building a conformer takes about as long as this many walks through its type.
_CONFORMER_COST: Final = 8

SHARED_KEYWORDS: Final = frozenset(
    (*_APPLIES_TO, "enum", "const", "format", "default", "description", "examples", "sensitive")
)


class Constraints:
    def __init__(self, reader: Reader, budget: Budget) -> None:
        self._reader = reader
        self._budget = budget

    def apply(self, base: Type, keys: Mapping[str, Node], *, any_kind: bool = False) -> tuple[Type, Value]:
        """The constrained type and its default, or UNSET. With `any_kind`, `json` takes every keyword."""
        reader = self._reader
        faults = reader.reporter.faults
        reader.string(keys.get("description"), "`description`")
        base = self._formatted(base, keys.get("format"))
        is_exact = isinstance(non_null(static(base)), types.Decimal)
        rules = {
            name: parameter
            for name in _APPLIES_TO
            if name in keys
            and (parameter := self._parameter(name, keys[name], is_exact=is_exact)) is not None
            and self._applies(name, keys[name], base, any_kind)
        }
        for name in ("enum", "const"):
            if name in keys:
                base = self._restricted(base, name, keys[name], rules)
        sensitive = bool(reader.boolean(keys.get("sensitive"), "`sensitive`"))
        if base is not UNKNOWN and (rules or sensitive):
            base = types.Refined(base, rules, sensitive=sensitive)
        examples = reader.items(keys.get("examples"), "`examples`") or []
        if reader.reporter.faults > faults:
            return base, to_value(keys["default"]) if "default" in keys else UNSET
        for example in examples:
            self.conform(example, base, "The example")
        if "default" not in keys:
            return base, UNSET
        if to_value(keys["default"]) == conceal(WITHHELD):
            reader.fault(keys["default"], "This default was withheld. Write it again, or remove it.")
            return base, UNSET
        if sensitive and not is_null(keys["default"]):
            message = "This default is not encrypted: whoever can read the file, or Redis, can read it."
            reader.reporter.add("warning.sensitive_default", keys["default"], message)
        return base, self.conform(keys["default"], base, "The default")

    def conform(self, node: Node, declared: Type, subject: str) -> Value:
        """A literal in normal form. One that does not satisfy the type is reported, and given as written."""
        value = to_value(node)
        # Each map in the value can take on all the defaults of the type.
        self._budget.spend(declared, node, times=_CONFORMER_COST + _count_maps(value))
        try:
            return untyped(reveal(conformer(declared)(to_written(node))))
        except Mismatch as mismatch:
            self._reader.reporter.add(TYPE, descend(node, mismatch.path), mismatch.describe(subject) + ".")
            return value

    def _formatted(self, base: Type, node: Node | None) -> Type:
        # Any other format is an annotation, as JSON Schema has it.
        formatted = _FORMATS.get(self._reader.string(node, "`format`") or "")
        inner = non_null(static(base))
        if node is None or formatted is None or inner is UNKNOWN or type(inner) is type(formatted):
            return base
        # JSON has a decimal as a string or as a number.
        is_numeric = formatted is types.DECIMAL and isinstance(inner, types.Number)
        if not (is_numeric or isinstance(inner, types.String | types.Json | types.Either)):
            self._reader.fault(node, f"This `format` applies only to strings, not {types.describe(base)}.")
            return base
        return types.nullable(formatted) if isinstance(static(base), types.Nullable) else formatted

    def _applies(self, name: str, node: Node, base: Type, any_kind: bool) -> bool:
        noun, kinds = _APPLIES_TO[name]
        inner = outline(static(base))
        is_mixed = isinstance(inner, types.Json | types.Either)
        if inner is UNKNOWN or isinstance(inner, kinds) or (any_kind and is_mixed):
            return True
        self._reader.fault(node, f"`{name}` applies only to {noun}, not {types.describe(base)}.")
        return False

    def _parameter(self, name: str, node: Node, *, is_exact: bool) -> Value:
        reader = self._reader
        if name in _SIZES:
            return reader.integer(node, f"`{name}`", minimum=0)
        if name == "uniqueItems":
            return reader.boolean(node, "`uniqueItems`") or None
        if name == "pattern":
            pattern = reader.string(node, "`pattern`")
            try:
                compile_pattern(pattern or "")
            except ValueError as error:
                help = "Patterns are RE2, which has no look-around and no back-references."
                reader.fault(node, f"This is not a valid pattern: {error}.", help)
                return None
            return pattern
        number: Value = node.value if isinstance(node, Scalar) else None
        if type(number) not in (int, float) or (name == "multipleOf" and number <= 0):
            reader.fault(node, f"`{name}` must be a {'positive ' if name == 'multipleOf' else ''}number.")
            return None
        written = to_written(node)
        if is_exact and type(written) is Numeral and Decimal(written.digits) != Decimal(repr(number)):
            reader.fault(node, f"`{name}` has more digits than a constraint can hold.", "Use at most 15.")
            return None
        return number

    def _restricted(self, base: Type, name: str, node: Node, rules: dict[str, Value]) -> Type:
        """Strings make an enum. Any other set of values is a rule on top of its type."""
        options = self._reader.items(node, "`enum`") if name == "enum" else [node]
        if not options:
            if options is not None:
                self._reader.fault(node, "`enum` needs at least one value.")
            return UNKNOWN
        faults = self._reader.reporter.faults
        listed = ListNode(node.start, node.end, options)
        values = self.conform(listed, types.ListOf(base), f"`{name}`")
        if base is UNKNOWN or self._reader.reporter.faults > faults:
            return UNKNOWN
        present = [value for value in values if value is not None]
        kinds = frozenset(map(type, present))
        plain = non_null(base)
        if kinds == {str} and isinstance(plain, types.String | types.Enum | types.Json):
            narrowed: Type = types.Enum(tuple(dict.fromkeys(present)))
        else:
            rules[name] = values if name == "enum" else values[0]
            narrowed = _type_of(present) if isinstance(plain, types.Json) else plain
        return types.nullable(narrowed) if len(present) < len(values) else narrowed


def _type_of(values: list[Value]) -> Type:
    """The type of the values of an `enum`. A list or a map among them makes it `json`."""
    return types.either(
        types.Enum((value,)) if isinstance(value, str) else _KINDS.get(type(value), types.JSON)
        for value in values
    )


_KINDS: Final[dict[type, Type]] = {bool: types.BOOL, int: types.INT, float: types.NUMBER}


def _count_maps(value: Value) -> int:
    if isinstance(value, dict):
        return 1 + sum(map(_count_maps, value.values()))
    return sum(map(_count_maps, value)) if isinstance(value, list) else 0
