"""What can be told of a jq program from its text."""

import re
from typing import Final

_NAME: Final = r"[A-Za-z_][A-Za-z0-9_]*"
_MEMBER: Final = re.compile(rf'\.({_NAME})|\.?\["([^"\\]*)"\]|\."([^"\\]*)"')
_VARIABLE: Final = re.compile(rf"\$({_NAME})")


def plain_path(source: str) -> tuple[str, list[str]] | None:
    """For a program that only picks members: the argument that it starts from, and their names."""
    source = source.strip()
    if source == ".":
        return ".", []
    if not source.startswith((".", "$")):
        return None
    variable = _VARIABLE.match(source)
    at, names = variable.end() if variable else 0, []
    while member := _MEMBER.match(source, at):
        names.append(member[1] or member[2] or member[3] or "")
        at = member.end()
    return (variable[1] if variable else ".", names) if at == len(source) else None


def variables(source: str) -> dict[str, set[str] | None]:
    """The variables that it may read, with the members that it picks; None where it may use the whole."""
    found: dict[str, set[str] | None] = {}
    for variable in _VARIABLE.finditer(source):
        member, picked = _MEMBER.match(source, variable.end()), found.get(variable[1], set())
        is_known = member is not None and picked is not None
        name = member and (member[1] or member[2] or member[3] or "")
        found[variable[1]] = {*(picked or ()), str(name)} if is_known else None
    return found


def reads_clock(source: str) -> bool:
    return re.search(r"(?<![\w$.])now\b", source) is not None
