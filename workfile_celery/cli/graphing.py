"""The command that draws a workflow."""

from pathlib import Path
from typing import Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag
from workfile_celery.cli.output import print_json


def graph(file: Annotated[Path, typer.Argument(readable=False)], json: JsonFlag = False) -> None:
    """Print a workflow as a Mermaid flowchart, which GitHub and GitLab draw in Markdown.

    Example: workfile graph orders.yaml > orders.mmd
    """
    from workfile_celery.client.sources import plan_of
    from workfile_celery.formats.graph.flow import flow_of
    from workfile_celery.formats.graph.mermaid import to_mermaid
    from workfile_celery.project import load_project

    plan = plan_of(load_project(), file)
    text = to_mermaid(flow_of(plan))
    if json:
        print_json({"workflow": plan.workflow.name, "mermaid": text})
    else:
        print(text, end="")
