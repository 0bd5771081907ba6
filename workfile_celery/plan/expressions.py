"""Expressions as the plan holds them: checked trees, in which only `Foreign` has source text."""

from typing import Final, Literal, TypeAlias

from workfile_celery.plan.record import Record
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value

# The fewest and most operands of each operation; None is any number. One that is named after a function
# of the language does what the function does. Those that end in `_time` read strings as times.
_OPERATIONS_BY_ARITY: Final = {
    (0, None): "text",
    (1, 1): "not negate int number timestamp duration to_json from_json lower upper trim url_encode base64"
    " decimal uuid date"
    " sha256 escape_html len abs floor ceil min max sum sort unique flatten keys values"
    " min_time max_time sum_time sort_time order_time canonical_time truthy",
    (1, 2): "range",
    (1, 3): "round",
    (2, 2): "index equal not_equal in less less_or_equal greater greater_or_equal"
    " add subtract multiply divide remainder split join contains starts_with ends_with matches"
    " add_time less_time less_or_equal_time greater_time greater_or_equal_time compare"
    " date_in_zone days_between start_of_day",
    (2, 3): "slice format_time add_days add_months next_business_day",
    (2, None): "and or coalesce merge",
    (3, 3): "replace local_time",
}
ARITY: Final = {name: arity for arity, names in _OPERATIONS_BY_ARITY.items() for name in names.split()}

# Names that the engine binds everywhere: the recorded time of the turn, in milliseconds since the epoch,
# and the path of the scope.
CLOCK: Final = "(clock)"
SCOPE: Final = "(scope)"
# Bound in the transition that an event causes: the event's `name`, and its `number` in the log.
EVENT: Final = "(event)"
# Bound in a step's `announce`: the `stage` that it has reached, its `path`, `error` and a run's `outputs`.
CHANGE: Final = "(change)"

Method: TypeAlias = Literal["map", "filter", "exists", "all", "sort_by", "group_by"]


class _Expr(Record, frozen=True, tag_field="op"):
    pass


class Const(_Expr, frozen=True, tag="const"):
    value: Value


class Name(_Expr, frozen=True, tag="name"):
    name: str


class Member(_Expr, frozen=True, tag="member"):
    """Null when `of` is null or has no such member."""

    of: "Expr"
    name: str


class MakeList(_Expr, frozen=True, tag="list"):
    items: tuple["Expr", ...]


class MakeMap(_Expr, frozen=True, tag="map"):
    """The members named in `omit_null` are left out when they evaluate to null.

    The map has its members in the order of their names, or in `order`, for a language that can tell.
    """

    members: dict[str, "Expr"]
    omit_null: tuple[str, ...] = ()
    order: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.order and sorted(self.order) != sorted(self.members):
            raise ValueError("the order of a map must name each of its members once")


class Cast(_Expr, frozen=True, tag="cast"):
    """`of`, checked at run time against `to`. A value that fails is a fault, or with `or_null` is null."""

    of: "Expr"
    to: Type
    or_null: bool = False


class Trim(_Expr, frozen=True, tag="trim"):
    """`of`, without the members that its static type `known` does not declare and `to` has no place for."""

    of: "Expr"
    known: Type
    to: Type


class Let(_Expr, frozen=True, tag="let"):
    """`body`, with further bindings that are evaluated in the enclosing scope."""

    bindings: dict[str, "Expr"]
    body: "Expr"


class Apply(_Expr, frozen=True, tag="apply"):
    """An operation of `ARITY`. `and`, `or` and `coalesce` stop at the first operand that decides them.

    `text` writes its operands one after another, as an interpolation does.
    """

    operation: str
    operands: tuple["Expr", ...]

    def __post_init__(self) -> None:
        if self.operation not in ARITY:
            raise ValueError(f"there is no operation {self.operation!r}")
        fewest, most = ARITY[self.operation]
        if len(self.operands) < fewest or (most is not None and len(self.operands) > most):
            raise ValueError(f"the operation {self.operation} cannot take {len(self.operands)} operands")


class If(_Expr, frozen=True, tag="if"):
    test: "Expr"
    then: "Expr"
    otherwise: "Expr"


class Each(_Expr, frozen=True, tag="each"):
    """A list method: `body` is evaluated with `name` bound to each item of `of`."""

    method: Method
    of: "Expr"
    name: str
    body: "Expr"


class Foreign(_Expr, frozen=True, tag="foreign"):
    """`source` in one of `expressions.languages`. `otherwise` stands in if it faults, short of a limit."""

    language: str
    source: str
    arguments: dict[str, "Expr"] = {}
    otherwise: "Expr | None" = None


Expr: TypeAlias = Const | Name | Member | MakeList | MakeMap | Cast | Trim | Let | Apply | If | Each | Foreign
