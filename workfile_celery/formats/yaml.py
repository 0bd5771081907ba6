"""One YAML 1.2 or JSON document, within limits: as a positioned tree, or as a plain value."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeAlias

from workfile_celery.errors import WorkfileError
from workfile_celery.formats import syntax_hints
from workfile_celery.formats.diagnostics import SYNTAX, Abandoned, Reporter, quote
from workfile_celery.formats.text import UndecodableText, decode_text, normalise_text
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, scalars, to_written
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.typed import Numeral
from workfile_celery.plan.values import MAX_DEPTH, Fault, Value, check_size

_CORE = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<radix>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_TAGGED_KINDS: dict[str, tuple[type, ...]] = {
    f"{_CORE}null": (type(None),),
    f"{_CORE}bool": (bool,),
    f"{_CORE}int": (int,),
    f"{_CORE}float": (int, float),
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_OR_ITS_ESCAPE = re.compile("[\ud800-\udfff]|\\\\u[dD][89a-fA-F]")
_JSON_OPENING = re.compile(r'\s*\{\s*"')
_COMMENT = re.compile(r"(?:^(?:true|false|null|[-+.0-9eE]*)|\s)/[/*]")
_MAX_DIGITS = 4200
_MAX_RADIX_DIGITS = 3400


@dataclass(frozen=True, slots=True)
class _Anchored:
    """A node, with what each alias of it adds to the document."""

    node: Node
    nodes: int
    characters: int
    depth: int


class _Composer:
    """Builds the tree from events, counting as it goes so that a bomb is refused unexpanded."""

    def __init__(self, reporter: Reporter, limits: Limits, size_limit: str) -> None:
        # Importing ruamel takes 30 ms, which JSON arguments need not pay.
        from workfile_celery.formats import yaml_events

        self._syntax = yaml_events
        self._reporter = reporter
        self._limits = limits
        self._size_limit = size_limit
        self._events: Iterator[Any] = yaml_events.events(reporter, limits.definition_depth)
        self._anchors: dict[str, _Anchored | None] = {}
        self._nodes = self._characters = self._deepest = 0
        self._is_json = _JSON_OPENING.match(reporter.source) is not None

    def document(self) -> Node:
        root: Node | None = None
        for event in self._events:
            if event.crepr != "+DOC":
                continue
            if root is not None:
                self._refuse(event, "A file holds one YAML document, and a second begins here.")
            root = self._node(next(self._events), 0)
        return root or Scalar(0, 0, None, "")

    def _node(self, event: Any, depth: int) -> Node:
        if event.crepr == "=ALI":
            return self._alias(event, depth)
        if event.anchor is None:
            return self._content(event, depth)
        self._anchors[event.anchor] = None
        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = depth
        node = self._content(event, depth)
        self._anchors[event.anchor] = _Anchored(
            node, self._nodes - nodes, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(deepest, self._deepest)
        return node

    def _alias(self, event: Any, depth: int) -> Node:
        if event.anchor not in self._anchors:
            message = f"There is no anchor {quote('&' + event.anchor)} before this alias."
            self._refuse(event, message, "If the `*` is text, put the value in quotes.")
        anchored = self._anchors[event.anchor]
        if anchored is None:
            self._refuse(event, "This alias is inside the very value that it stands for.")
        self._count(event, anchored.nodes, anchored.characters, depth + anchored.depth)
        return anchored.node

    def _count(self, event: Any, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        limits = self._limits
        if depth > limits.definition_depth:
            self._refuse(event, self._syntax.too_deep(limits.definition_depth))
        if self._nodes > limits.definition_nodes:
            amount = f"{limits.definition_nodes} nodes (limits.definition_nodes)"
        elif self._characters > limits.definition_bytes:
            amount = f"{limits.definition_bytes} bytes ({self._size_limit})"
        else:
            return
        self._refuse(event, f"The document has more than {amount}, counting each alias in full.")

    def _content(self, event: Any, depth: int) -> Node:
        if event.crepr == "=VAL":
            self._count(event, 1, len(event.value), depth)
            return self._scalar(event)
        self._count(event, 1, 0, depth + 1)
        is_list = event.crepr == "+SEQ"
        if event.tag not in (None, _CORE + ("seq" if is_list else "map")):
            self._refuse_tag(event)
        children = []
        while (child := next(self._events)).crepr not in ("-SEQ", "-MAP"):
            children.append(self._node(child, depth + 1))
        start, end = event.start_mark.index, child.end_mark.index
        return ListNode(start, end, children) if is_list else self._map(MapNode(start, end, {}, {}), children)

    def _map(self, node: MapNode, children: list[Node]) -> MapNode:
        merged: Node | None = None
        for key, member in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._reporter.add(SYNTAX, key, "A key must be a scalar, not a list or a map.")
                continue
            is_merge = key.text == "<<" and key.style is None
            if (merged is not None) if is_merge else (key.text in node.members):
                message = f"Duplicate key {quote(key.text)}: it is already in this map."
                self._reporter.add(SYNTAX, key, message, "Remove or rename one of them.")
            elif is_merge:
                merged = member
            else:
                if self._in_curly_quotes(key):
                    self._reporter.add(SYNTAX, key, "This key is in curly quotes.", self._syntax.CURLY_HELP)
                node.members[key.text], node.keys[key.text] = member, key
        for source in merged.items if isinstance(merged, ListNode) else [merged] if merged else []:
            if not isinstance(source, MapNode):
                self._reporter.add(SYNTAX, source, "`<<` merges a map or a list of maps.")
                continue
            for name in source.members:
                if name not in node.members:
                    node.members[name], node.keys[name] = source.members[name], source.keys[name]
        for member in children[1::2]:
            self._check_quotes(member)
        return node

    def _in_curly_quotes(self, node: Node) -> bool:
        if not isinstance(node, Scalar) or node.style or node.text.isascii() or len(node.text) < 2:
            return False
        return node.text[0] in self._syntax.CURLY_QUOTES and node.text[-1] in self._syntax.CURLY_QUOTES

    def _check_quotes(self, member: Node) -> None:
        for node in member.items if isinstance(member, ListNode) else [member]:
            if isinstance(node, Scalar) and self._in_curly_quotes(node):
                # Prose may be meant so. An expression in them is a value that was meant to be quoted.
                code = SYNTAX if node.text[1:].startswith("{{") else "warning.curly_quotes"
                help = f"{self._syntax.CURLY_HELP} To keep them, put straight quotes around them."
                self._reporter.add(code, node, "These curly quotes are part of the text, not quotes.", help)

    def _scalar(self, event: Any) -> Scalar:
        text, tag = event.value, event.tag
        if not text.isascii() and _SURROGATE.search(text):
            try:
                text = text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                self._fault(event, "This text has half of a surrogate pair, which is not Unicode.")
                text = _SURROGATE.sub("\ufffd", text)
        value = text
        if tag in _TAGGED_KINDS:
            value = self._typed(event, text)
            if type(value) not in _TAGGED_KINDS[tag]:
                self._fault(event, f"This value is not what its tag `!!{tag.removeprefix(_CORE)}` says.")
            elif tag == f"{_CORE}float":
                value = self._finite(event, str(value))
        elif tag not in (None, f"{_CORE}str"):
            self._refuse_tag(event)
        elif tag is None and event.style is None:
            if self._is_json and _COMMENT.search(text):
                message = "This looks like a comment, and would be read as a part of the value."
                self._fault(event, message, "Remove it, or put the value in quotes if it is text.")
            value = self._typed(event, text)
        return Scalar(event.start_mark.index, event.end_mark.index, value, text, event.style)

    def _typed(self, event: Any, text: str) -> Value:
        """YAML 1.2's core schema."""
        if text in _WORDS:
            return _WORDS[text]
        number = _NUMBER.fullmatch(text)
        if number is None:
            return text
        if number.lastgroup in ("decimal", "radix"):
            if len(text) <= (_MAX_DIGITS if number["decimal"] else _MAX_RADIX_DIGITS):
                return int(text, 10 if number["decimal"] else 0)
            self._fault(event, f"This integer has more than {_MAX_DIGITS} digits.")
            return 0
        return self._finite(event, text if number["float"] else "nan")

    def _finite(self, event: Any, text: str) -> float:
        if not math.isfinite(value := float(text)):
            message = "This number is NaN or infinite, which JSON cannot hold."
            self._fault(event, message, "If it is text, put it in quotes.")
        return value

    def _refuse_tag(self, event: Any) -> None:
        tag = quote(event.tag.replace(_CORE, "!!"))
        help = 'If the `!` means "not", put the whole expression in quotes.'
        self._fault(event, f"YAML reads {tag} as a tag, and custom tags are not allowed.", help)

    def _fault(self, event: Any, message: str, help: str | None = None) -> None:
        self._reporter.add_at(SYNTAX, event.start_mark.index, event.end_mark.index, message, help)

    def _refuse(self, event: Any, message: str, help: str | None = None) -> NoReturn:
        self._fault(event, message, help)
        raise Abandoned


def load_tree(reporter: Reporter, limits: Limits, size_limit: str = "limits.definition_bytes") -> Node:
    """Parse the reporter's source. Raises `Abandoned` if it has syntax faults, after reporting them."""
    root = _Composer(reporter, limits, size_limit).document()
    if reporter.faults:
        raise Abandoned
    reporter.root = root
    return root


def check_data(root: Node, reporter: Reporter) -> None:
    """What is valid YAML, but not what anyone means by data."""
    if isinstance(root, Scalar) and root.end == 0:
        reporter.add(SYNTAX, root, "It is empty.")
    for scalar in scalars(root):
        if scalar.style is None and scalar.text.startswith("${{"):
            message = "`${{ }}` is the syntax of GitHub Actions, and nothing has filled it in."
            reporter.add(SYNTAX, scalar, message, "Write the value itself, or quote this to keep it as text.")


DataForm: TypeAlias = Literal["json", "yaml", "either"]


def load_data(data: bytes | str, origin: str, limits: Limits, form: DataForm = "yaml") -> Value:
    """A data file or argument, which messages call `origin`. `either` is JSON if it opens with a bracket.

    As with `strict_json`, the value is meant for a conformer.
    """
    try:
        text = decode_text(data) if isinstance(data, bytes) else normalise_text(data)
    except UndecodableText as error:
        raise WorkfileError(SYNTAX, f"{origin}:{error.line}:{error.column}: {error.message}") from None
    try:
        if len(text) > limits.value_bytes:
            raise Fault(f"The data is larger than {limits.value_bytes} bytes (limits.value_bytes).")
        is_json = form == "json" or (form == "either" and text.lstrip().startswith(("{", "[")))
        value = _json_or_yaml(text, origin, limits, is_json=is_json)
        check_size(value, limits.value_bytes)
    except Fault as fault:
        raise WorkfileError(SYNTAX, f"{origin}:1:1: {fault.message}") from None
    return value


def _json_or_yaml(text: str, origin: str, limits: Limits, *, is_json: bool) -> Value:
    try:
        return strict_json(text)
    except json.JSONDecodeError as error:
        # Mistyped JSON is often valid YAML with another meaning: {"n": 1,000} has the members n and 000.
        if is_json:
            habit = syntax_hints.json_cause(text, error.pos) or f"{error.msg.removesuffix(' at')}."
            cause = f"This is not valid JSON: {habit}"
            raise WorkfileError(SYNTAX, f"{origin}:{error.lineno}:{error.colno}: {cause}") from None
    except (ValueError, RecursionError):
        pass  # YAML reads more, and says where the fault is.
    reporter = Reporter(origin, text)
    bounds = Limits(limits.value_bytes, MAX_DEPTH, limits.definition_nodes)
    try:
        root = load_tree(reporter, bounds, "limits.value_bytes")
        check_data(root, reporter)
        value = to_written(root)
    except Abandoned:
        value = None
    # Data has no way to carry a warning, so what is suspect is refused.
    for fault in reporter.diagnostics():
        cause = f"{fault.message} {fault.help}" if fault.help else fault.message
        raise WorkfileError(SYNTAX, f"{origin}:{fault.line}:{fault.column}: {cause}")
    return value


def strict_json(text: str) -> Value:
    """Raises `ValueError` for what is not JSON, has a duplicate key or is not Unicode; `Fault` for NaN.

    A number with a fraction is a `Numeral`, so that a decimal can be made of its digits.
    """
    value = json.loads(text, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
    if _SURROGATE_OR_ITS_ESCAPE.search(text):
        json.dumps(value, ensure_ascii=False).encode()
    return value


def _unique(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("duplicate key")
    return members


def _finite(text: str) -> float:
    if not math.isfinite(value := Numeral(text)):
        raise Fault("The data has a number that is NaN or infinite, which JSON cannot hold.")
    return value
