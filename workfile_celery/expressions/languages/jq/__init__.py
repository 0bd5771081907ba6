"""jq. The argument `.` is the input, `(clock)` is what `now` gives, and the others are variables.

A program with no output gives null, and one with several gives their list.
"""

import functools
import re
from collections.abc import Iterable
from typing import Final, NamedTuple

import msgspec

from workfile_celery.expressions.languages import Function, over_secrets
from workfile_celery.expressions.languages.jq import process, syntax
from workfile_celery.expressions.secrecy import secret_part
from workfile_celery.plan.expressions import CLOCK
from workfile_celery.plan.typed import untyped
from workfile_celery.plan.values import WITHHELD, Fault, Secret, Value, equal, is_sensitive

_COST_PER_SECOND: Final = 5_000_000
_COMPILE_S: Final = 2.0
# These read files or the machine's settings. Text before a program also rules out its module directives.
_REFUSED: Final = (
    "modulemeta get_search_list get_prog_origin get_jq_origin input inputs input_filename halt halt_error"
)
_PRELUDE: Final = (
    "".join(f'def {name}: error("{name} is not available");' for name in _REFUSED.split())
    + "def halt_error(code): halt_error; def localtime: gmtime; def strflocaltime(f): strftime(f);"
)
_COMPILE_ERROR: Final = re.compile(
    r"jq: error: (.*?)(?: at <top-level>, line (\d+)(?:, column (\d+))?:|$)", re.M
)
_DECOY: Final = "\x01"
_NOT_PLAIN: Final = object()


class Problem(NamedTuple):
    """Why a program does not compile, and where in its text."""

    message: str
    offset: int | None


def check(source: str, arguments: Iterable[str]) -> Problem | None:
    return _check(source, tuple(sorted(arguments)))


@functools.lru_cache(4096)
def _check(source: str, names: tuple[str, ...]) -> Problem | None:
    if (path := syntax.plain_path(source)) and path[0] in (".", *names):
        return None
    if re.match(r"\s*(import|include|module)\b", source):
        return Problem("modules cannot be loaded", 0)
    try:
        # Without the brackets, which a program could otherwise close and open again.
        process.ask(f"{_head(names)}\n{source}", b"", _COMPILE_S)
    except Fault:
        return Problem("it is too costly to compile", None)
    except process.JqError as error:
        found = _COMPILE_ERROR.search(str(error))
        message = re.sub(r" \(Unix shell quoting issues\?\)", "", found[1] if found else str(error))
        return Problem(
            message, _offset(source, int(found[2]) - 2, int(found[3])) if found and found[3] else None
        )
    return None


def _offset(source: str, line: int, column: int) -> int | None:
    lines = source.split("\n")
    if not 0 <= line < len(lines):
        return None
    before = lines[line].encode(errors="replace")[: column - 1].decode(errors="ignore")
    return sum(len(earlier) + 1 for earlier in lines[:line]) + len(before)


def _head(names: Iterable[str]) -> str:
    pattern = "".join(f", ${name}" for name in names if name not in (".", CLOCK))
    return f"{_PRELUDE} . as [$__input, $__now{pattern}] | def now: $__now; $__input |"


def prepare(source: str, cost_limit: int) -> Function:
    path = syntax.plain_path(source)

    def run_plain(arguments: dict[str, Value]) -> Value:
        names = sorted(arguments)
        variables = (arguments[name] for name in names if name not in (".", CLOCK))
        data = [arguments.get("."), arguments.get(CLOCK, 0) / 1000, *variables]
        given = msgspec.json.encode(data, enc_hook=untyped)
        try:
            # As text, because jq's own conversion rounds large integers.
            text = process.ask(
                f"{_head(names)} [\n{source}\n] | tojson", given, cost_limit / _COST_PER_SECOND
            )
            outputs = msgspec.json.decode(text)
        except process.JqError as error:
            raise Fault(f"jq: {str(error)[:300].rstrip('.')}.") from None
        except (msgspec.MsgspecError, RecursionError):
            raise Fault("jq gave a value that is too deep, or a number that is too large.") from None
        return outputs if len(outputs) > 1 else outputs[0] if outputs else None

    run_sealed = over_secrets(run_plain)

    def run(arguments: dict[str, Value]) -> Value:
        if path and path[0] in arguments and (picked := _pick(arguments[path[0]], path[1])) is not _NOT_PLAIN:
            return picked
        result = run_sealed(arguments)
        if type(result) is not Secret:
            return result
        try:
            return _sealed_where_changed(result.value, run_plain(_with_decoys(arguments)))
        except Fault:
            return result

    return run


def _pick(value: Value, names: list[str]) -> Value:
    """Most programs only pick members, and that needs no other process."""
    for name in names:
        if type(value) is dict:
            value = value.get(name)
        elif type(value) is Secret and type(value.value) is dict:
            value = secret_part(value.value.get(name))
        elif value is not None and value is not WITHHELD:
            return _NOT_PLAIN
    return value


def _with_decoys(value: Value) -> Value:
    if type(value) is Secret:
        return _decoy(value.value)
    if not is_sensitive(value):
        return value
    if type(value) is dict:
        return {key: _with_decoys(member) for key, member in value.items()}
    return [_with_decoys(item) for item in value]


def _decoy(secret: Value) -> Value:
    """Of the same kind, so that the program is likely to get through, and with nothing else in common."""
    if type(secret) in (int, float):
        return -0.123456789
    return {} if type(secret) is dict else [] if type(secret) is list else _DECOY


def _sealed_where_changed(real: Value, other: Value) -> Value:
    """What comes out the same whatever the secrets are is no secret, so one does not hide all near it."""
    if type(real) is type(other) is dict and real.keys() == other.keys():
        return {key: _sealed_where_changed(member, other[key]) for key, member in real.items()}
    if type(real) is type(other) is list and len(real) == len(other):
        return list(map(_sealed_where_changed, real, other))
    return real if equal(real, other) else secret_part(real)
