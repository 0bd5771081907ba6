"""Reading maps, lists and literals out of the tree.

Each method reports what is wrong and gives None, so that checking goes on. It also gives None, in
silence, for a node that is absent.
"""

import re
from collections.abc import Collection, Mapping
from typing import Final, TypeVar

from workfile_celery.expressions.environment import RESERVED_NAMES
from workfile_celery.formats.diagnostics import STRUCTURE, Reporter, quote
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, kind_of_node, scalars, text_of
from workfile_celery.plan import times
from workfile_celery.plan.spelling import did_you_mean, nearest

Choice = TypeVar("Choice", bound=str)

NAME: Final = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# Counts end up in Redis scripts, whose numbers are doubles.
_MAX_COUNT: Final = 2**53
# What other workflow languages call a key.
_KEYS_ELSEWHERE: Final = {"if": "when", "condition": "when", "trigger": "on", "triggers": "on"}
_EXTENSIONS: Final = {
    "x-concurrency": "at the top level of a Workfile",
    "x-debounce": "in a trigger entry",
    "x-labels": "at the top level of a Workfile",
    "x-priority": "at the top level of a Workfile",
    "x-throttle": "in a trigger entry",
}


def is_extension(key: str) -> bool:
    return key.startswith("x-")


def has_expression(node: Node) -> bool:
    return any("{{" in scalar.text for scalar in scalars(node))


def step_ids(node: Node | None) -> list[str]:
    """The ids in a step list, before it has been checked."""
    items = node.items if isinstance(node, ListNode) else []
    return [name for item in items if isinstance(item, MapNode) for name in list(item.members)[:1]]


class Reader:
    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    def fault(self, node: Node, message: str, help: str | None = None) -> None:
        self.reporter.add(STRUCTURE, node, message, help)

    def map(self, node: Node | None, what: str, keys: Collection[str] = ()) -> MapNode | None:
        if node is None or isinstance(node, MapNode):
            return node
        help = f"It takes {', '.join(f'`{key}`' for key in sorted(keys))}." if keys else None
        self.fault(node, f"{what} must be a map, not {kind_of_node(node)}.", help)
        return None

    def entries(self, node: Node | None, what: str) -> list[tuple[Scalar, Node]]:
        """Sorted by key, so that nothing in the plan depends on the order in which they were written."""
        found = self.map(node, what)
        return [(found.keys[key], found.members[key]) for key in sorted(found.members)] if found else []

    def items(self, node: Node | None, what: str) -> list[Node] | None:
        if isinstance(node, ListNode):
            return node.items
        if node is not None:
            help = "Start each item with `- `." if isinstance(node, MapNode) else None
            self.fault(node, f"{what} must be a list, not {kind_of_node(node)}.", help)
        return None

    def fields(
        self,
        node: Node,
        what: str,
        allowed: Collection[str],
        required: Collection[str] = (),
        *,
        extensions: bool = False,
        at: Node | None = None,
    ) -> Mapping[str, Node]:
        """The members of a closed map. A misspelt key is reported once and read as the key that was meant."""
        found = self.map(node, _capitalised(what), allowed)
        if found is None:
            return {}
        members = {key: member for key, member in found.members.items() if key in allowed}
        for key, member in found.members.items():
            if key in allowed:
                continue
            if extensions and is_extension(key):
                self.ignore_extension(found.keys[key], allowed)
                continue
            usual = _KEYS_ELSEWHERE.get(key, "")
            meant = usual if usual in allowed else nearest(key, allowed)
            message = f"{quote(key)} is not a key of {what}."
            self.fault(found.keys[key], message, meant and f"Did you mean `{meant}`?")
            if meant and meant not in members and (meant in required or _is_typo(key, meant)):
                members[meant] = member
        for key in required:
            if key not in members:
                self.fault(at or node, f"{_capitalised(what)} needs `{key}`.")
        return members

    def ignore_extension(self, key: Scalar, allowed: Collection[str] = ()) -> None:
        """Warn if an `x-` key that means nothing here looks like one that would set a limit."""
        meant = _own_extension(key.text)
        if meant is None:
            return
        help = f"Did you mean `{meant}`?" if meant in allowed else f"`{meant}` goes {_EXTENSIONS[meant]}."
        message = f"{quote(key.text)} means nothing here, and is ignored."
        self.reporter.add("warning.ignored_key", key, message, help)

    def string(self, node: Node | None, what: str) -> str | None:
        """Opaque text, in which `{{` means nothing."""
        text = text_of(node)
        if node is not None and text is None:
            help = "Put it in quotes." if isinstance(node, Scalar) and node.value is not None else None
            self.fault(node, f"{what} must be a string, not {kind_of_node(node)}.", help)
        return text

    def text(self, node: Node | None, what: str) -> str | None:
        """A literal string that is not empty."""
        text = self.string(node, what)
        if node is not None and text is not None and (not text or "{{" in text):
            self._outside(node, what, "a string that is not empty")
            return None
        return text

    def boolean(self, node: Node | None, what: str) -> bool | None:
        if isinstance(node, Scalar) and isinstance(node.value, bool):
            return node.value
        self._outside(node, what, "true or false")
        return None

    def integer(self, node: Node | None, what: str, minimum: int | None = 1) -> int | None:
        if isinstance(node, Scalar) and type(node.value) is int:
            if abs(node.value) > _MAX_COUNT and minimum is not None:
                self._outside(node, what, f"at most {_MAX_COUNT}")
                return None
            if minimum is None or node.value >= minimum:
                return node.value
        kinds = {None: "an integer", 0: "an integer that is not negative", 1: "a positive integer"}
        self._outside(node, what, kinds[minimum])
        return None

    def choice(self, node: Node | None, what: str, choices: tuple[Choice, ...]) -> Choice | None:
        text = text_of(node)
        for choice in choices:
            if choice == text:
                return choice
        listed = " or ".join(filter(None, (", ".join(f"`{c}`" for c in choices[:-1]), f"`{choices[-1]}`")))
        self._outside(node, what, listed, did_you_mean(text or "", choices))
        return None

    def duration_ms(self, node: Node | None, what: str) -> int | None:
        try:
            span = times.parse_duration(text_of(node) or "")
        except ValueError:
            bare_number = isinstance(node, Scalar) and type(node.value) in (int, float)
            help = "Add a unit: ms, s, m, h or d." if bare_number else None
            self._outside(node, what, "a duration such as 30s, 1h30m or PT5M", help)
            return None
        if span.total_seconds() < 0:
            self._outside(node, what, "a duration that is not negative")
            return None
        return times.to_ms(span)

    def name(self, node: Node | None, what: str, *, binds: bool = False) -> str | None:
        """A declared name. One that `binds` may not be among the names that the language supplies."""
        if node is None:
            return None
        if not isinstance(node, Scalar) or (node.value is None and not node.text):
            self.fault(node, f"{_capitalised(what)} must be a name, not {kind_of_node(node)}.")
            return None
        name = node.text
        if (binds and name in RESERVED_NAMES) or node.value is None or isinstance(node.value, bool):
            self.fault(node, f"`{name}` is reserved, and cannot be {what}.", "Choose another name.")
            return None
        if not NAME.fullmatch(name):
            help = "A name is a letter followed by at most 63 letters, digits and underscores"
            mended = re.sub(r"[- .]+", "_", name)
            help += f", such as `{mended}`." if NAME.fullmatch(mended) else "."
            self.fault(node, f"{quote(name)} cannot be {what}.", help)
            return None
        return name

    def _outside(self, node: Node | None, what: str, domain: str, help: str | None = None) -> None:
        if node is not None and "{{" in (text_of(node) or ""):
            self.fault(node, f"{what} must be a literal, and cannot hold an expression.", f"Write {domain}.")
        elif node is not None:
            self.fault(node, f"{what} must be {domain}.", help)


def _own_extension(key: str) -> str | None:
    # The prefix that all of them share would make every key look nearer than it is.
    word = key.removeprefix("x-").lower()
    meant = nearest(word, (name.removeprefix("x-") for name in _EXTENSIONS), cutoff=0.7)
    # `x-currency` and `x-bounce` are other words, not slips.
    return None if meant is None or meant[2:].endswith(word) else f"x-{meant}"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _is_typo(written: str, meant: str) -> bool:
    return len(set(written.lower()) ^ set(meant)) <= 2 and abs(len(written) - len(meant)) <= 1
