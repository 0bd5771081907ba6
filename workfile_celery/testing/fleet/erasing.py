"""Erasing runs from the fleet in memory."""

from workfile_celery.client.erasing import check_selection
from workfile_celery.client.erasing.kin import with_kin
from workfile_celery.client.erasing.reports import Erasure, ErasureRecord, Why
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import operator
from workfile_celery.runtime.views import RunSummary
from workfile_celery.testing.fleet import viewing
from workfile_celery.testing.fleet.world import World


class Eraser:
    """It chooses runs as a real fleet does. Only runs are erased and counted here."""

    def __init__(self) -> None:
        self.records: list[ErasureRecord] = []

    def erase(self, world: World, selector: Selector, run: str | None, *, apply: bool) -> Erasure:
        check_selection(selector, run)
        erasure = with_kin(
            [viewing.summary(world, run)]
            if run
            else viewing.page(world, selector, None, len(world.runs) + 1).items,
            lambda ids: [viewing.summary(world, id) for id in ids if id in world.runs],
            lambda of: _offspring(world, of),
        )
        if apply:
            for erased in erasure.runs:
                del world.runs[erased.id]
            erasure.applied = True
            self.records.append(ErasureRecord.of(erasure, selector, world.now_ms, operator()))
        return erasure


def _offspring(world: World, of: RunSummary) -> dict[str, Why]:
    found: dict[str, Why] = {
        id: "alert" for id, staged in world.runs.items() if staged.labels.get("run") == of.id
    }
    found.update((id, "child") for id, staged in world.runs.items() if staged.created.parent == of.id)
    return found
