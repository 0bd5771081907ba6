"""Assembling the Lua scripts, and calling them with named parameters.

A script reads its parameters from the table `p`. A `Packed` parameter travels as opaque arguments, because
Lua's JSON would change its numbers and empty lists; `p` holds its position, for `data()` and `sealed()`.

A file lists what it needs at its top. `--#include NAME` puts that file of `lua/include` there, once for the
script. `--#defer NAME` makes it the body of a function `NAME()`, which costs nothing until it is called.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec
from redis.exceptions import NoScriptError

from workfile_celery.store import messages
from workfile_celery.store.codec import Packed
from workfile_celery.store.keys import LAYOUT, STORE_FORMAT, Keys
from workfile_celery.store.sender import Command, Sender

LUA: Final = Path(__file__).parent / "lua"
_DIRECTIVE: Final = re.compile(r"^--#(include|defer) (\w+)\n", re.MULTILINE)
_KEY: Final = re.compile(r"\bkeys\.(\w+)")


class Scripts:
    """`overrides` replaces includes by name, which is how tests control the clock."""

    def __init__(self, sender: Sender, keys: Keys, overrides: Mapping[str, str] | None = None) -> None:
        self._sender = sender
        self._keys = keys
        self._anchor = keys("anchor")
        self._overrides = overrides or {}
        self._assembled: dict[str, tuple[str, str]] = {}

    def call(self, connection: Any, name: str, parameters: Mapping[str, object], *ahead: Command) -> Any:
        """Return the script's reply. The commands `ahead` of it are sent in the same write."""
        command = self.command(name, parameters)
        try:
            return self._sender.exchange(connection, *ahead, command)
        except NoScriptError:
            return self._sender.exchange(connection, ("EVAL", self._assembled[name][0], *command[2:]))

    def command(self, name: str, parameters: Mapping[str, object]) -> Command:
        """Return the command that calls the script, if Redis has met it before."""
        if name not in self._assembled:
            source = self.source(name)
            self._assembled[name] = source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
        return "EVALSHA", self._assembled[name][1], 1, self._anchor, *_arguments(parameters)

    def source(self, name: str) -> str:
        shebang, _, text = (LUA / f"{name}.lua").read_text(encoding="utf-8").partition("\n")
        body = self._expand("--#include parameters\n" + text, set())
        used = set(_KEY.findall(body))
        keys = [self._keys.as_lua(key) for key in LAYOUT if key in used]
        constants = [
            f"local FORMAT = {STORE_FORMAT}",
            f"local CONTROL_QUEUE = '{messages.CONTROL_QUEUE}'",
            f"local POLLS_QUEUE = '{messages.POLLS_QUEUE}'",
            f"local DECIDE_MESSAGE = [==[{messages.decide_template().decode()}]==]",
        ]
        return "\n".join([shebang, "local keys = {}", *keys, *constants, body])

    def _expand(self, text: str, seen: set[str]) -> str:
        def include(match: re.Match[str]) -> str:
            directive, name = match.groups()
            if name in seen:
                return ""
            seen.add(name)
            source = self._overrides.get(name) or (LUA / "include" / f"{name}.lua").read_text(
                encoding="utf-8"
            )
            if directive == "defer":
                return f"local function {name}()\n{self._expand(source, set(seen))}\nend\n"
            return self._expand(source, seen) + "\n"

        return _DIRECTIVE.sub(include, text)


def _arguments(parameters: Mapping[str, object]) -> Sequence[bytes]:
    arguments = [b""]

    def set_aside(packed: object) -> int:
        assert isinstance(packed, Packed)
        arguments.extend((packed.data, packed.sealed))
        return len(arguments) - 1

    # Lua's null is truthy, so None is left out instead.
    given = {name: value for name, value in parameters.items() if value is not None}
    arguments[0] = msgspec.json.encode(given, enc_hook=set_aside)
    return arguments
