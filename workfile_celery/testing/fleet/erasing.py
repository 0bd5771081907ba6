"""Erasing runs from the fleet in memory."""

from workfile_celery.client.erasing import check_selection
from workfile_celery.client.erasing.kin import with_kin
from workfile_celery.client.erasing.reports import Erasure, Why
from workfile_celery.client.selection import Selector
from workfile_celery.runtime.views import RunSummary
from workfile_celery.testing.fleet import viewing
from workfile_celery.testing.fleet.world import World


def erase(world: World, selector: Selector, run: str | None, *, apply: bool) -> Erasure:
    """Choose the runs as a real fleet does. Only runs are erased and counted here."""
    check_selection(selector, run)

    def offspring(of: RunSummary) -> dict[str, Why]:
        found: dict[str, Why] = {id: "alert" for id, s in world.runs.items() if s.labels.get("run") == of.id}
        found.update((id, "child") for id, staged in world.runs.items() if staged.created.parent == of.id)
        return found

    selected = (
        [viewing.summary(world, run)]
        if run
        else viewing.page(world, selector, None, len(world.runs) + 1).items
    )
    erasure = with_kin(
        selected, lambda ids: [viewing.summary(world, id) for id in ids if id in world.runs], offspring
    )
    if apply:
        for erased in erasure.runs:
            del world.runs[erased.id]
    erasure.applied = apply
    return erasure
