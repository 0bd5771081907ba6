"""The front end for Serverless Workflow 1.0.

A task becomes one step with its name, and beside it a step for each part of its data flow that it uses.
The names of those begin with an underscore. No step hands data to the next: each reads the one before.
"""

from workfile_celery.formats.tree import MapNode


def is_serverless(root: MapNode) -> bool:
    """Also of a definition from before 1.0, so that it is refused as one."""
    keys = root.members.keys()
    if "workfile" in keys:
        return False
    if "specVersion" in keys:
        return True
    # A stray key in a Workfile must be reported as that.
    return not keys.isdisjoint(("document", "dsl", "do")) and (
        "do" in keys or keys.isdisjoint(("steps", "states"))
    )
