"""Commands that get an author started, and unstuck."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag
from workfile_celery.cli.output import print_json, print_table, safe, say


def init(
    folder: Annotated[Path, typer.Argument(readable=False, help="It is created if it is missing.")] = Path(),
    json: JsonFlag = False,
) -> None:
    """Create a working project: a connector, a workflow, its tests and a schema for your editor.

    Example: workfile init shop
    """
    from workfile_celery.authoring.scaffold import create_project
    from workfile_celery.formats.files import display

    written = [display(path) for path in create_project(folder)]
    if json:
        print_json({"files": written})
    else:
        print("\n".join(map(safe, written)), flush=True)
    enter = [] if folder == Path() else [f"cd {shlex.quote(display(folder))}"]
    commands = [*enter, "workfile test", "workfile run order.yaml -i order=A1 -i cents=4250"]
    say("\nNext:" + "".join(f"\n  {command}" for command in commands))


def schema(json: JsonFlag = False) -> None:
    """Print a JSON Schema of Workfiles and their tests, with this project's connectors, for an editor.

    Example: workfile schema > workfile.schema.json
    """
    from workfile_celery.authoring.schema import editor_schema_text
    from workfile_celery.project import load_project

    print(editor_schema_text(load_project()), end="")


def _codes(incomplete: str) -> list[str]:
    from workfile_celery.authoring.explanations import explanations

    return [each.code for each in explanations() if each.code.startswith(incomplete) and "*" not in each.code]


def explain(
    code: Annotated[
        str | None, typer.Argument(help="Without one, every code is listed.", autocompletion=_codes)
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Say what an error's or a warning's code means, and what to do about it.

    Example: workfile explain action.unknown
    """
    from workfile_celery.authoring.explanations import explanation_of, explanations

    if json:
        print_json(explanations() if code is None else explanation_of(code))
    elif code is None:
        print_table(["code", "meaning"], ((each.code, each.meaning) for each in explanations()))
    else:
        found = explanation_of(code)
        print(f"{found.code}: {found.meaning}\n\n{found.fix}")
