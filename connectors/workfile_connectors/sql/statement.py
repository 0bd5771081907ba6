"""Finding the placeholders in SQL text. SQLAlchemy alone would also find them in strings and comments."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_TOKEN = re.compile(
    r"""(?P<comment> --[^\n]* | /\*.*?\*/ )
      | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*`
          | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) )
      | (?<!\w) :(?P<name>[^\W\d]\w*)
      | (?P<space> \s+ ) | :: | \w+ | . """,
    re.VERBOSE | re.DOTALL,
)
_LOOKS_BOUND = re.compile(r"(?<![:\w]):(?=\w+(?![:\w]))")
_TRANSACTION_VERBS = ("begin", "start", "commit", "end", "rollback", "abort")


@dataclass(frozen=True)
class Statement:
    """`text` is for `sqlalchemy.text`. `lists` are the placeholders after IN, `arrays` those in ANY()."""

    text: str
    verb: str
    names: frozenset[str]
    lists: frozenset[str]
    arrays: frozenset[str]
    is_several: bool
    steers_transaction: bool


@functools.lru_cache(maxsize=256)
def parse(sql: str) -> Statement:
    tokens = list(_TOKEN.finditer(sql))
    while tokens and (tokens[-1]["space"] or tokens[-1]["comment"] or tokens[-1][0] == ";"):
        tokens.pop()
    parts: list[str] = []
    words: list[str] = []
    names, lists, arrays = set(), set(), set()
    for token in tokens:
        part = token[0]
        if name := token["name"]:
            names.add(name)
            if words[-1:] == ["in"]:
                lists.add(name)
            elif words[-2:] in (["any", "("], ["all", "("]):
                arrays.add(name)
            if sql.startswith("::", token.end()):
                part = f"({part})"
        elif part == ":" and _LOOKS_BOUND.match(sql, token.start()):
            part = "\\:"  # As in the slice a[:2].
        else:
            part = _LOOKS_BOUND.sub(r"\\:", part)
        parts.append(part)
        if not token["space"] and not token["comment"]:
            words.append(part.lower())
    verb = next((word for word in words if word != "("), "")
    return Statement(
        "".join(parts),
        verb,
        frozenset(names),
        frozenset(lists),
        frozenset(arrays),
        ";" in words,
        _steers_transaction(words),
    )


def _steers_transaction(words: list[str]) -> bool:
    """In any statement: after a COMMIT among several, a failure would no longer mean that nothing changed."""
    verb, in_body = "", False
    for before, word in itertools.pairwise([";", *words]):
        if in_body:
            in_body = not (word == "end" and before in (";", "begin", "atomic"))
        elif before == ";":
            verb = word
            if verb in _TRANSACTION_VERBS:
                return True
        elif verb == "create" and word == "begin":
            in_body = True  # That of a trigger or a function, which has statements of its own.
    return False


def objections(arguments: Mapping[str, Any], *, reads: bool = False) -> Iterator[tuple[str, str]]:
    """For literals at validation, and for all arguments at run time."""
    if arguments.get("sql") is None:
        return
    statement = parse(arguments["sql"])
    if not statement.verb:
        yield "sql", "The SQL text is empty."
    elif reads and statement.is_several:
        yield "sql", "A query is one statement, but this text has several."
    elif statement.steers_transaction:
        yield "sql", "Each step is a transaction of its own, which its SQL text cannot begin or end."
    if (params := arguments.get("params")) is not None:
        for name in sorted(statement.names - params.keys()):
            yield "params", f"The SQL text has the placeholder :{name}, and params has no {name}."
        for name in sorted(params.keys() - statement.names):
            yield "params", f"params has {name}, and the SQL text has no :{name} outside quotes."
        for name in sorted(statement.lists & params.keys()):
            if not isinstance(params[name], list):
                yield "params", f"{name} follows IN, so it must be a list."
