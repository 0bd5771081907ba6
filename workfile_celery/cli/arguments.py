"""Options that several commands share, and reading the data that arguments name."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from workfile_celery.errors import WorkfileError

if TYPE_CHECKING:
    from workfile_celery.client.session import Session
    from workfile_celery.formats.yaml import DataForm
    from workfile_celery.plan.limits import Limits


def as_listed(name: str | None) -> str | None:
    """Return the name that a workflow is listed under, where it is given as `NAMESPACE:NAME`."""
    if name is None or ":" not in name:
        return name
    from workfile_celery.client.naming import listed_name

    with open_session() as session:
        return listed_name(session, name)


WorkflowName: TypeAlias = Annotated[
    str, typer.Argument(metavar="NAME", help="A deployed workflow.", callback=as_listed)
]
EntryOption: TypeAlias = Annotated[str | None, typer.Option(help="The trigger entry, by its payload's name.")]
TIME_HELP = "RFC 3339, or a date, which means its midnight in UTC."
JsonFlag: TypeAlias = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
RunId: TypeAlias = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
DATA_HELP = "JSON text, @file (JSON or YAML), or - for standard input."

# Indentation can make a file much larger than the value in it.
_FILE_GROWTH = 8
_FORMS: "dict[str, DataForm]" = {".json": "json", ".yaml": "yaml", ".yml": "yaml"}


def open_session() -> "Session":
    from workfile_celery.client.session import Session

    for word in sys.argv[1:]:
        # A path may be any bytes, but nothing else that is not text can be stored or looked up.
        if not _is_text(word) and not os.path.lexists(word.removeprefix("@")):
            raise WorkfileError("usage", "An argument is not valid UTF-8.")
    return Session()


def _is_text(word: str) -> bool:
    return word.encode(errors="replace").decode() == word


def read_data(argument: str, option: str, limits: "Limits") -> Any:
    from workfile_celery.formats.yaml import load_data

    if argument == "-" or argument.startswith("@"):
        name = argument.removeprefix("@")
        data = read_file(name, limits.value_bytes * _FILE_GROWTH)
        return load_data(data, origin_of(name), limits, _FORMS.get(Path(name).suffix.lower(), "either"))
    return load_data(os.fsencode(argument), option, limits, "json")


def check_standard_input(inputs: str | None, payload: str | None) -> None:
    if inputs == payload == "-":
        raise WorkfileError("usage", "Only one of --inputs and --payload can be standard input.")


def input_texts(assignments: list[str] | None) -> dict[str, str]:
    """What each `-i NAME=VALUE` gives."""
    parts = [text.partition("=") for text in assignments or []]
    if not all(equals for _, equals, _ in parts):
        raise WorkfileError("usage", "Each -i takes NAME=VALUE, and one has no '='.")
    return {name.strip(): value for name, _, value in parts}


def origin_of(name: str) -> str:
    return "(standard input)" if name == "-" else name


def read_file(name: str, limit_bytes: int) -> bytes:
    """Return the bytes of a file, or of `-`. What has no size is refused once it has given too many."""
    from workfile_celery.formats.files import Unreadable, explaining, read_bounded

    try:
        if name == "-":
            data = sys.stdin.buffer.read(limit_bytes + 1)
        else:
            with explaining():
                size = (path := Path(name).expanduser()).stat().st_size
            if size > limit_bytes:
                raise too_large(name, limit_bytes)
            data = read_bounded(path, limit_bytes, regular_only=False)
    except Unreadable as reason:
        raise WorkfileError("usage", f"{name}: {reason}") from None
    if len(data) > limit_bytes:
        raise too_large(origin_of(name), limit_bytes)
    return data


def too_large(origin: str, limit_bytes: int) -> WorkfileError:
    return WorkfileError("usage", f"{origin} is larger than {limit_bytes} bytes.")


def names_a_file(target: str) -> bool:
    """Otherwise it is a workflow's name, or a run's id."""
    suffixes = (".yaml", ".yml", ".json", ".jsonl")
    return os.sep in target or target.lower().endswith(suffixes) or os.path.isfile(target)  # noqa: PTH113
