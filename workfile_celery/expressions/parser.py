"""Text to syntax trees. Nodes are built as the LALR parser reduces, so nothing here recurses."""

import functools
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from workfile_celery.expressions import syntax
from workfile_celery.expressions.syntax import MAX_CHARACTERS, Malformed, Node, Word
from workfile_celery.plan import times, types

_KEYWORDS: Final[dict[str, tuple[bool | None, types.Type]]] = {
    "true": (True, types.BOOL),
    "false": (False, types.BOOL),
    "null": (None, types.NULL),
}
_NUMBER: Final = re.compile(r"(0|[1-9][0-9]{0,3999})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_ESCAPE: Final = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)", re.DOTALL)
_ESCAPED: Final = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}

# What was probably meant, by the text at which parsing stops. The first match wins.
_HABITS: Final = (
    (r"\$\{\{", "`${{` is not Workfile syntax.", "Write `{{ }}` without the `$`."),
    (r"[\u2018\u2019\u201c\u201d\u201e]", "A curly quote cannot delimit a string.", "Use ' or \"."),
    (r"\xa0", "A no-break space is not white space here.", "Replace it with an ordinary space."),
    (r"\{\{?|\}\}", "", "`{{ }}` does not nest: inside it, write names and values as they are."),
    (r"=>|->", "", "A list method takes a name and an expression, as in `xs.map(x, x.id)`."),
    (r"=", "", "Compare with `==` or `!=`."),
    (r"&|and\b", "", "Write `&&`."),
    (r"or\b", "", "Write `||`, or `??` for a default."),
    (r"\|", "", "Write `||` for or. There are no filters: call a function, as in `upper(name)`."),
    (r"(?<=\?)\.", "", "Write `.` alone: a member of null is null."),
    (r"not\b|(?<=\bnot )\w+", "", "Negate with `!`, as in `!(x in xs)`."),
    (r"(?<=\.)[0-9]+", "", "Index a list with brackets, as in `xs[0]`; start a number with a digit."),
)


def parse(text: str, offset: int = 0) -> Node:
    """Raises `Malformed`. Positions count from `offset`, which is where `text` stands in a longer one."""
    if len(text) > MAX_CHARACTERS:
        message = f"The expression is longer than {MAX_CHARACTERS} characters."
        raise Malformed(message, offset, offset + len(text), "Move parts of it into steps of their own.")
    if not text.strip(" \t\r\n"):
        raise Malformed("The expression is empty.", offset, offset + len(text))
    parsing = _parser().parse_interactive(text)
    token = None
    try:
        for token in parsing.lexer_thread.lex(parsing.parser_state):  # type: ignore[no-untyped-call]
            token.start_pos += offset
            token.end_pos += offset
            parsing.feed_token(token)
        tree: Node = parsing.feed_eof(token)  # type: ignore[no-untyped-call]
    except UnexpectedInput as error:
        raise _explain(error, text, offset, token) from None
    return tree


@functools.cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    # Its tables take a tenth of a second to build. They are a pickle, so they are kept only where code is.
    tables = Path(__file__).with_name("__pycache__") / f"grammar.{sys.implementation.cache_tag}.lark"
    return Lark(
        grammar,
        parser="lalr",
        start="expression",
        keep_all_tokens=True,
        transformer=_Builder(),
        cache=str(tables),
    )


def _explain(error: UnexpectedInput, text: str, offset: int, last: Token | None) -> Malformed:
    token = error.token if isinstance(error, UnexpectedToken) else None
    if token is not None and token.type == "$END" and last is not None:
        message = f"The expression ends too soon, after `{last[:40]}`."
        return Malformed(message, _word(last).start, _word(last).end, "Complete it, or close its brackets.")
    # A token that the lexer itself refused has not been moved by `offset`.
    at = (error.pos_in_stream or 0) - (offset if token is not None and token is last else 0)
    start = offset + at
    found = str(token) if token is not None else text[at]
    for pattern, message, help in _HABITS:
        if match := re.compile(pattern).match(text, at):
            message = message or f"`{match[0][:40]}` is not expected here."
            return Malformed(message, start, offset + match.end(), help)
    if found in ("'", '"'):
        return Malformed("The string has no closing quote.", start, offset + len(text))
    shown = found[:40] if found.isprintable() else ascii(found[:40])
    return Malformed(f"`{shown}` is not expected here.", start, start + len(found))


def _word(token: Token) -> Word:
    return Word(str(token), token.start_pos or 0, token.end_pos or 0)


def _extent(parts: Sequence[Node | Token]) -> tuple[int, int, int]:
    """The start, end and depth of a node that is made of `parts`."""
    first, last = parts[0], parts[-1]
    start = first.start_pos if isinstance(first, Token) else first.start
    end = last.end_pos if isinstance(last, Token) else last.end
    return start or 0, end or 0, 1 + max((node.depth for node in _nodes(parts)), default=0)


def _nodes(parts: Sequence[Node | Token]) -> tuple[Node, ...]:
    return tuple(part for part in parts if not isinstance(part, Token))


def _unquote(token: Token) -> str:
    word = _word(token)

    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        if len(escape) > 1:
            return chr(int(escape[1:], 16))
        # Any other backslash stays, so that a pattern such as '\d+' reads as it was written.
        return _ESCAPED.get(escape, match[0])

    try:
        return _ESCAPE.sub(unescape, word.text[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise Malformed("The string holds half of a surrogate pair.", word.start, word.end) from None


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    def reference(self, name: Token) -> Node:
        if name in _KEYWORDS:
            return syntax.Literal(*_extent([name]), *_KEYWORDS[name])
        return syntax.Reference(*_extent([name]), str(name))

    def numeric(self, token: Token) -> Node:
        start, end, depth = _extent([token])
        if match := _NUMBER.fullmatch(token):
            if match.lastindex == 1:
                return syntax.Literal(start, end, depth, int(token), types.INT)
            if math.isinf(float(token)):
                raise Malformed("The number is too large.", start, end)
            return syntax.Literal(start, end, depth, float(token), types.NUMBER, str(token))
        try:
            span = times.parse_duration(token)
        except ValueError:
            help = "Numbers are like 7, 1.5 or 2e3, and durations like 250ms, 30s, 1h30m or 7d."
            raise Malformed(f"`{token[:40]}` is not a number or a duration.", start, end, help) from None
        return syntax.Literal(start, end, depth, times.format_duration(span), types.DURATION)

    def string(self, token: Token) -> Node:
        return syntax.Literal(*_extent([token]), _unquote(token), types.STRING)

    def group(self, opening: Token, inner: Node, closing: Token) -> Node:
        start, end, depth = _extent([opening, inner, closing])
        return replace(inner, start=start, end=end, depth=depth)

    def list_literal(self, *parts: Any) -> Node:
        return syntax.ListLiteral(*_extent(parts), _nodes(parts))

    def member(self, key: Token, _colon: Token, value: Node) -> tuple[Word, Node]:
        return (replace(_word(key), text=_unquote(key)) if key.type == "STRING" else _word(key)), value

    def map_literal(self, *parts: Any) -> Node:
        members = tuple(part for part in parts if isinstance(part, tuple))
        return syntax.MapLiteral(*_extent([parts[0], *(value for _, value in members), parts[-1]]), members)

    def function(self, *parts: Any) -> Node:
        return syntax.Call(*_extent(parts), _word(parts[0]), _nodes(parts))

    def method(self, *parts: Any) -> Node:
        return syntax.Call(*_extent(parts), _word(parts[2]), _nodes(parts[3:]), parts[0])

    def access(self, of: Node, _dot: Token, name: Token) -> Node:
        return syntax.Access(*_extent([of, name]), of, _word(name))

    def index(self, of: Node, _opening: Token, key: Node, closing: Token) -> Node:
        return syntax.Index(*_extent([of, key, closing]), of, key)

    def prefix(self, symbol: Token, operand: Node) -> Node:
        extent = _extent([symbol, operand])
        if symbol == "-" and isinstance(operand, syntax.Literal) and type(operand.value) in (int, float):
            digits = operand.digits and f"-{operand.digits}".removeprefix("--")
            return syntax.Literal(*extent, -operand.value, operand.type, digits)
        return syntax.Operator(*extent, _word(symbol), (operand,))

    def operator(self, *parts: Any) -> Node:
        return syntax.Operator(*_extent(parts), _word(parts[1]), _nodes(parts))
