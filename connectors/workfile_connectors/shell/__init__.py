"""Programs on the worker's machine."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from workfile_celery.sdk import AS_JSON, ActionError, Connector, Context, UnknownOutcome, project_folder
from workfile_connectors import mcp
from workfile_connectors.shell import mcp_stdio, process

_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# These choose the code that a program runs.
_STEERING = re.compile(
    r"PATH|ENV|BASH_ENV|SHELLOPTS|PS4|GCONV_PATH|NODE_OPTIONS|PERL5.*|RUBY(OPT|LIB)|PYTHON(PATH|HOME)|(DY)?LD_.*"
)
_DETAILS_CHARACTERS = 16_384
_INTERPRETERS = {"sh": ("sh", ".sh"), "python": ("python3", ".py"), "javascript": ("node", ".cjs")}
_MODULE_SYNTAX = re.compile(r"^[ \t]*(import[ \t]+[\w{*'\"]|export[ \t])", re.MULTILINE)
_COMMON_JS = re.compile(r"\b(require\(|module\.exports|__dirname|__filename)")
# Node loads this first, so that the script keeps its own first line and its line numbers.
_DEFINE_GLOBALS = """
for (const [name, value] of Object.entries(require("./named.json")))
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
"""
_MCP_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True, repr=False)
class ShellConnection:
    """`allow` is no sandbox: a program runs as the worker's user, and may itself run others.

    - `allow`: The programs that may run, as steps write them. `"*"` allows any.
    - `folder`: The working directory. A relative path starts at the project's folder.
    - `variables`: Its environment. Of the worker's own, a program gets only `PATH`, `HOME`, `LANG`, `LC_ALL`,
      `TZ` and `TMPDIR`.
    - `max_output_bytes`: How much of stdout, and of stderr, is kept.
    """

    allow: list[str]
    folder: str = "."
    variables: dict[str, str] = field(default_factory=dict)
    max_output_bytes: int = 256 * 1024

    def __post_init__(self) -> None:
        if not all(_VARIABLE.fullmatch(name) and "\0" not in text for name, text in self.variables.items()):
            raise ValueError(
                "a variable's name is letters, digits and underscores, and no value holds a NUL."
            )
        if self.max_output_bytes < 1:
            raise ValueError("max_output_bytes must be positive.")


shell = Connector(
    "shell",
    version="1.0.0",
    connection=ShellConnection,
    description="""Programs on the worker's machine. Nothing runs unless a connection allows it.

    A program runs in a process group of its own. The group is killed when the program ends, when the step
    times out or is interrupted, and when the worker dies, even by SIGKILL. A daemon that starts a session or
    group of its own is left running.

    | Code | Cause |
    |---|---|
    | `shell.exit` | Its exit code is not in `ok_codes`. `details` is the result, with its outputs cut. |
    | `shell.denied` | The program is not in the connection's `allow`. |
    | `shell.start` | The program or the folder is missing, or it cannot be executed. |
    | `shell.request` | Faulty arguments. |
    | `mcp.error`, `mcp.lost` | An MCP server refused a request, or ended before any tool was called. |

    Only `mcp.lost` is retryable. A program that times out or dies by a signal is ambiguous, as is a script
    whose output to return is over `max_output_bytes`. After `shell.exit`, `workfile retry` asks before it
    runs the program again.
    """,
)


class Finished(TypedDict):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool


def _objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if arguments.get("args") == []:
        yield "args", "`args` starts with the program, so it cannot be empty."
    if any("\0" in argument for argument in arguments.get("args", ())):
        yield "args", "An argument cannot hold a NUL."
    for name, value in (arguments.get("env") or {}).items():
        if not _VARIABLE.fullmatch(name) or "\0" in value:
            yield "env", "A variable's name is letters, digits and underscores, and no value holds a NUL."
        elif _STEERING.fullmatch(name):
            yield "env", f"{name} decides what code runs, so only the connection's `variables` can set it."
    if arguments.get("timeout", timedelta.max) <= timedelta(0):
        yield "timeout", "The timeout must be longer than zero."


@shell.action(check=_objections)
def run(
    ctx: Context,
    args: list[str],
    stdin: str = "",
    env: dict[str, str] | None = None,
    ok_codes: tuple[int, ...] = (0,),
    timeout: timedelta = timedelta(minutes=10),
) -> Finished:
    """Run a program to its end. Its output is read as UTF-8.

    - `args`: The program and its arguments. No shell reads them. Put `--` before any data
      that may start with `-`.
    - `env`: Further variables. They cannot replace the connection's, or set the likes of `PATH` or
      `LD_PRELOAD`.
    - `timeout`: Then the group gets SIGTERM, and SIGKILL within two seconds. It holds on every pool, where
      the step's own `timeout` stops the program only on prefork.
    """
    command = _command(ctx, args, stdin, env, timeout)
    return _finish(command, process.run(command), ok_codes)


@shell.action
def script(
    ctx: Context,
    language: Literal["sh", "python", "javascript"],
    code: str,
    args: tuple[str, ...] = (),
    stdin: str = "",
    env: dict[str, str] | None = None,
    returns: Literal["stdout", "stderr", "code", "all", "none"] = "stdout",
    timeout: timedelta = timedelta(days=1),
    named: Annotated[dict[str, Any] | None, AS_JSON] = None,
) -> Any:
    """Run code from a temporary file, as `run` would. `allow` must list `sh`, `python3` or `node`.

    - `code`: JavaScript is an ES module, unless it uses `require` and has no `import` statement.
    - `returns`: `all` is `{code, stdout, stderr}`. With `stdout` or `none`, an exit code other than 0 fails.
    - `named`: Options that follow `args`, each as `--name value`. True gives only `--name`, false and null
      give nothing, and other values that are not strings go as JSON. JavaScript also has them as variables.
    """
    program, suffix = _INTERPRETERS[language]
    if language == "javascript" and (_MODULE_SYNTAX.search(code) or not _COMMON_JS.search(code)):
        suffix = ".mjs"
    with tempfile.TemporaryDirectory(prefix="workfile-") as folder:
        path = Path(folder, f"script{suffix}")
        preload = _defining_globals(Path(folder), named) if named and language == "javascript" else []
        words = [program, *preload, str(path), *args, *_options(named or {})]
        command = _command(ctx, words, stdin, env, timeout)
        path.write_text(code, encoding="utf-8")
        ended = process.run(command)
    finished = _finish(command, ended, (0,) if returns in ("stdout", "none") else range(256))
    for name, output in (("stdout", ended.stdout), ("stderr", ended.stderr)):
        if output.truncated and returns in (name, "all"):
            limit = f"{command.max_output_bytes} bytes (the connection's max_output_bytes)"
            message = f"{program} ran to its end, but its {name} is over {limit}."
            raise UnknownOutcome(message, code="shell.too_large")
    parts = {"code": finished["exit_code"], "stdout": finished["stdout"], "stderr": finished["stderr"]}
    return parts if returns == "all" else parts.get(returns)


@shell.action(effect="read", check=_objections)
def mcp_read(
    ctx: Context,
    args: list[str],
    method: mcp.ReadMethod,
    parameters: Annotated[dict[str, Any] | None, AS_JSON] = None,
    env: dict[str, str] | None = None,
    protocol_version: str = mcp.PROTOCOL_VERSION,
    client: mcp.ClientInfo | None = None,
) -> Any:
    """Start an MCP server that speaks over stdio, and list or read what it offers."""
    request = mcp.Request(method, parameters, protocol_version, client)
    return mcp_stdio.perform(_command(ctx, args, "", env, _MCP_TIMEOUT), request)


@shell.action(check=_objections)
def mcp_tool(
    ctx: Context,
    args: list[str],
    parameters: Annotated[dict[str, Any] | None, AS_JSON] = None,
    env: dict[str, str] | None = None,
    protocol_version: str = mcp.PROTOCOL_VERSION,
    client: mcp.ClientInfo | None = None,
) -> Any:
    """Start an MCP server that speaks over stdio, and call one of its tools. It has ten minutes."""
    request = mcp.Request(mcp.TOOL_CALL, parameters, protocol_version, client)
    return mcp_stdio.perform(_command(ctx, args, "", env, _MCP_TIMEOUT), request)


def _options(named: Mapping[str, Any]) -> Iterator[str]:
    for name, value in named.items():
        if value is True:
            yield f"--{name}"
        elif isinstance(value, str):
            # On its own, a parser would take such a value for another option.
            yield from [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        elif value is not None and value is not False:
            yield from (f"--{name}", json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _defining_globals(folder: Path, named: Mapping[str, Any]) -> list[str]:
    """Return the options that have Node define the variables before it runs a script."""
    (folder / "named.json").write_text(json.dumps(named), encoding="utf-8")
    (folder / "named.cjs").write_text(_DEFINE_GLOBALS, encoding="utf-8")
    return ["--require", str(folder / "named.cjs")]


def _command(
    ctx: Context, args: list[str], stdin: str, env: dict[str, str] | None, timeout: timedelta
) -> process.Command:
    for _, problem in _objections({"args": args, "env": env, "timeout": timeout}):
        raise ActionError("shell.request", problem)
    connection: ShellConnection = ctx.connection
    if args[0] not in connection.allow and "*" not in connection.allow:
        advice = " Give each argument as its own item." if " " in args[0] else ""
        raise ActionError("shell.denied", f"The connection's `allow` does not list {args[0]!r}.{advice}")
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables = inherited | (env or {}) | connection.variables
    folder = project_folder() / connection.folder
    program = _find(args[0], folder, variables.get("PATH", os.defpath))
    limits = timeout.total_seconds(), connection.max_output_bytes
    return process.Command(program, args, stdin.encode(), variables, folder, *limits)


def _finish(command: process.Command, ended: process.Ended, ok_codes: Container[int]) -> Finished:
    args = command.args
    if ended.status is None:
        raise UnknownOutcome(f"{args[0]} was stopped at its timeout of {command.timeout_s:g} s.")
    if ended.status < 0:
        raise UnknownOutcome(f"{args[0]} was ended by signal {-ended.status}.")
    stdout, stderr = (output.content.decode(errors="replace") for output in (ended.stdout, ended.stderr))
    truncated = ended.stdout.truncated or ended.stderr.truncated
    if ended.status not in ok_codes:
        truncated |= max(len(stdout), len(stderr)) > _DETAILS_CHARACTERS
        ends = {"stdout": stdout[-_DETAILS_CHARACTERS:], "stderr": stderr[-_DETAILS_CHARACTERS:]}
        details = {"exit_code": ended.status, **ends, "truncated": truncated}
        raise ActionError("shell.exit", f"{args[0]} exited with {ended.status}.", details=details)
    return {"exit_code": ended.status, "stdout": stdout, "stderr": stderr, "truncated": truncated}


def _find(program: str, folder: Path, search_path: str) -> str:
    if not folder.is_dir():
        raise ActionError("shell.start", f"The connection's folder {folder} does not exist.")
    found = str(folder / program) if "/" in program else shutil.which(program, path=search_path)
    if found is None:
        raise ActionError("shell.start", f"There is no program {program!r} on the worker's PATH.")
    return str(Path(found).absolute())
