"""Expressions as the plan holds them: checked trees, with no source text and nothing to execute."""

from typing import TypeAlias

from workfile_celery.plan.record import Record
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value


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
    """The members named in `omit_null` are left out when they evaluate to null."""

    members: dict[str, "Expr"]
    omit_null: tuple[str, ...] = ()


class Cast(_Expr, frozen=True, tag="cast"):
    """`of`, checked at run time against `to`."""

    of: "Expr"
    to: Type


class Let(_Expr, frozen=True, tag="let"):
    """`body`, with further bindings that are evaluated in the enclosing scope."""

    bindings: dict[str, "Expr"]
    body: "Expr"


Expr: TypeAlias = Const | Name | Member | MakeList | MakeMap | Cast | Let
