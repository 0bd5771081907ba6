"""One step's fields as expressions, and what the names in them mean."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Final

from workfile_celery.formats.diagnostics import Reporter, quote
from workfile_celery.formats.notifications import language
from workfile_celery.formats.notifications.flow import Step
from workfile_celery.formats.notifications.language import Resolve, Unparsable, as_text
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, text_of
from workfile_celery.plan import times
from workfile_celery.plan.expressions import (
    CLOCK,
    Apply,
    Const,
    Expr,
    If,
    Let,
    MakeList,
    MakeMap,
    Member,
    Name,
)

TRIGGER_DATA: Final = Name("inputs")
# What each state hands to the next: the latest output of the steps that some expression reads.
OUTPUTS: Final = "outputs"

_LIVE: Final = ("read_at", "delivered_at")
_NOW: Final = Apply("add_time", (Const("1970-01-01T00:00:00Z"), Apply("text", (Name(CLOCK), Const("ms")))))
_YEARS_AND_MONTHS: Final = re.compile(r"P(?=[\dT])(?:(\d{1,4})Y)?(?:(\d{1,6})M)?(.*)", re.ASCII | re.DOTALL)
# From ISO 8601 to RFC 3339, in order: text that has the pattern is rewritten as those slices and additions.
_RESPELLINGS: Final[dict[str, tuple[str | tuple[int, ...], ...]]] = {
    r"^\d{8}T\d{6}": ((0, 4), "-", (4, 6), "-", (6, 11), ":", (11, 13), ":", (13,)),
    r"^\d{4}-\d\d-\d\d$": ((0,), "T00:00"),
    r"^.{11}\d\d:\d\d($|[Zz+-])": ((0, 16), ":00", (16,)),
    r"^.{11}\d\d:\d\d:[\d.]+$": ((0,), "Z"),
    r"[+-]\d\d$": ((0,), "00"),
    r"[+-]\d{4}$": ((0, -2), ":", (-2,)),
}


def output_of(step_id: str) -> Expr:
    return Member(Name(OUTPUTS), step_id)


def is_null(expr: Expr) -> Expr:
    return Apply("equal", (expr, Const(None)))


class Fields:
    """`read` gathers the steps that expressions name, and `live` gives a binding to those read afresh."""

    def __init__(self, step: Step, kinds: Mapping[str, str], reporter: Reporter) -> None:
        self._members = step.members
        self._kinds = kinds
        self._reporter = reporter
        self.recipient: Expr | None = None
        self.read: set[str] = set()
        self.live: dict[str, str] = {}

    def literal(self, name: str) -> str | None:
        """The field's text, unless it is absent or holds an expression."""
        text = text_of(self._members.get(name))
        return None if text is None or "{{" in text else text

    def value(self, name: str) -> Expr:
        return self._value(self._members[name]) if name in self._members else Const(None)

    def members(self, name: str) -> dict[str, Expr]:
        node = self._members.get(name)
        return (
            {key: self._value(part) for key, part in node.members.items()}
            if isinstance(node, MapNode)
            else {}
        )

    def text(self, name: str) -> Expr:
        value = self.value(name)
        return value if name not in self._members or self.literal(name) is not None else as_text(value)

    def expression(self, name: str) -> Expr:
        return self._parsed(self._members[name], language.parse_expression)

    def duration(self, name: str) -> Expr:
        if (text := self.literal(name)) is None:
            return self.text(name)
        try:
            return Const(times.format_duration(_iso_duration(text)))
        except (ValueError, OverflowError):
            message = f"{quote(text)} is not an ISO 8601 duration, such as PT5M or P1D."
            self._reporter.add("invalid_duration", self._members[name], message)
            return Const(None)

    def moment(self, name: str) -> Expr:
        """A time without an offset is in UTC."""
        if (text := self.literal(name)) is None:
            return _as_timestamp(self.text(name))
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            return Const(times.format_timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC)))
        message = f"{quote(text)} is not an ISO 8601 date and time, such as 2026-01-31T09:00:00Z."
        self._reporter.add("invalid_duration", self._members[name], message)
        return Const(None)

    def _value(self, node: Node) -> Expr:
        if isinstance(node, MapNode):
            return MakeMap({key: self._value(member) for key, member in node.members.items()})
        if isinstance(node, ListNode):
            return MakeList(tuple(map(self._value, node.items)))
        return Const(node.value) if text_of(node) is None else self._parsed(node, language.parse_template)

    def _parsed(self, node: Node, parse: Callable[[str, Resolve], Expr]) -> Expr:
        assert isinstance(node, Scalar)
        try:
            return parse(str(node.value), self._resolve)
        except Unparsable as fault:
            self._reporter.add_within("invalid_expression", node, fault.start, fault.end, fault.message)
            return Const(None)

    def _resolve(self, name: str, member: str | None) -> Expr:
        if name == "now":
            return _NOW
        if name == "recipient" and self.recipient is not None:
            return self.recipient
        given = Member(TRIGGER_DATA, name)
        if name not in self._kinds:
            return given
        self.read.add(name)
        output = output_of(name)
        if self._kinds[name] == "send" and member in (None, *_LIVE):
            live = Name(self.live.setdefault(name, f"live_{len(self.live) + 1}"))
            output = Apply("merge", (output, MakeMap({field: Member(live, field) for field in _LIVE})))
        # Until the step has run, its id does not hide a field of the trigger data.
        return If(is_null(output_of(name)), given, output)


def _as_timestamp(text: Expr) -> Expr:
    given = Name("moment")
    for pattern, spelling in _RESPELLINGS.items():
        parts = tuple(
            Const(part) if isinstance(part, str) else Apply("slice", (given, *map(Const, part)))
            for part in spelling
        )
        text = Let(
            {"moment": text}, If(Apply("matches", (given, Const(pattern))), Apply("text", parts), given)
        )
    return text


def _iso_duration(text: str) -> timedelta:
    """A year is 365 days, and a month 30."""
    found = _YEARS_AND_MONTHS.fullmatch(text)
    if found is None:
        raise ValueError
    years, months, rest = found.groups()
    calendar = timedelta(days=365 * int(years or 0) + 30 * int(months or 0))
    return calendar + (times.parse_duration(f"P{rest}") if rest else timedelta())
