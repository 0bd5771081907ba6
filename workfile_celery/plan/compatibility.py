"""Whether an installed action can stand in for the one that a plan pinned."""

from workfile_celery.plan.manifest import ActionManifest


def incompatibility(pinned: ActionManifest, here: ActionManifest) -> str | None:
    """What would make it wrong to run the installed action for the plan."""
    if pinned.version.partition(".")[0] != here.version.partition(".")[0]:
        return f"its version is {here.version}, not {pinned.version}"
    if pinned.effect == "read" and here.effect == "write":
        return "it writes"
    if pinned.safe_to_repeat and not here.safe_to_repeat:
        return "it is not safe to repeat"
    if unknown := pinned.input.fields.keys() - here.input.fields.keys():
        return f"it has no argument {min(unknown)}"
    needed = {name for name, field in here.input.fields.items() if field.required}
    return f"it needs the argument {min(new)}" if (new := needed - pinned.input.fields.keys()) else None
