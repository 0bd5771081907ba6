"""The command that shows what a project's workflows can call."""

from typing import Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag
from workfile_celery.cli.output import print_json, print_table, safe


def connectors(
    name: Annotated[str | None, typer.Argument(help="Show this one in full.")] = None, json: JsonFlag = False
) -> None:
    """List the project's connectors, or show one's connection fields, actions and triggers.

    Example: workfile connectors http
    """
    from workfile_celery.project import describe, load_project

    found = describe.describe_connectors(load_project(), name)
    if json:
        described = [describe.as_json(connector) for connector in found]
        print_json(described if name is None else described[0])
    elif name is None:
        rows = ([each.manifest.name, each.manifest.version, each.summary or None] for each in found)
        print_table(["connector", "version", "for"], rows)
    else:
        print("\n".join(map(safe, describe.as_markdown(found[0]).splitlines())))
