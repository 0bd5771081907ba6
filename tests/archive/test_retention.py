"""A run is kept for its workflow's retention, wherever it is."""

import pytest
from sqlalchemy import update

from tests.archive.support import FAILS, SUCCEEDS, decide_until_ended, listed, many, refused, rows
from tests.support.archiving import Archiving
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until
from workfile_celery.archive import tables
from workfile_celery.project import load_project
from workfile_celery.project.config import Retention
from workfile_celery.store import beats
from workfile_celery.store.blobs import notes
from workfile_celery.store.blobs.sweeping import Sweeper
from workfile_triggers.beat import Beat

DAY_MS = 86_400_000
YEAR_FOR_PAYOUTS = Retention(of_workflows={"succeeded|payout": 365 * DAY_MS})


def age(deployment, days):
    older = update(tables.runs).values(ended_ms=tables.runs.c.ended_ms - days * DAY_MS)
    deployment.session.store.archive.write(lambda connection: connection.execute(older))
    deployment.mover.keep_up()


def test_in_redis_a_workflow_has_its_own_until_the_file_drops_it(tmp_path, redis_server):
    config = '[retention]\nsucceeded = "1ms"\n[workflows.payout.retention]\nsucceeded = "400d"\nended = "1ms"'
    with Deployment(tmp_path, redis_server.url, config=config) as fleet:
        beat = Beat(fleet.session.store, 2000, fleet.session.project.stated_retention)
        fleet.launch(FAILS, "payout"), fleet.launch(SUCCEEDS, "other")
        kept = [fleet.launch(FAILS, "other").id, fleet.launch(SUCCEEDS, "payout").id]
        wait_until(lambda: beat.tick() is not None and listed(fleet) == kept[::-1])

        beats.set_retention(fleet.session.store, Retention(succeeded_ms=1))
        wait_until(lambda: beat.tick() is not None and listed(fleet) == kept[:1])


@pytest.mark.parametrize("line", ['events = "1d"', 'ended = "soon"', "succeeded = 0"])
def test_a_mistake_in_a_workflows_retention_is_refused(tmp_path, line):
    (tmp_path / "workfile.toml").write_text(f"[workflows.payout.retention]\n{line}")
    with refused("project.config") as raised:
        _ = load_project(tmp_path).stated_retention
    assert line.split()[0] in raised.value.message


def test_in_the_archive_each_goes_at_its_time_with_all_that_is_its_own(anywhere):
    payout, plain, failed = (
        anywhere.launch(*each).id for each in ((SUCCEEDS, "payout"), (SUCCEEDS,), (FAILS,))
    )
    beats.set_retention(anywhere.session.store, YEAR_FOR_PAYOUTS)
    anywhere.move()
    for days, left in ((6, [failed, plain, payout]), (2, [failed, payout]), (23, [payout])):
        age(anywhere, days)
        assert listed(anywhere) == left
    assert rows(anywhere) == {"runs": 1, "journals": 1, "labels": 1, "plans": 1}
    age(anywhere, 335)
    assert rows(anywhere) == {}


def test_more_than_a_batch_goes_in_one_pass(archiving):
    many(archiving, FAILS, 510)
    archiving.move()
    age(archiving, 31)
    assert rows(archiving) == {}


def test_a_redis_that_has_lost_the_retention_does_not_shorten_it(archiving):
    payout, store = archiving.launch(SUCCEEDS, "payout"), archiving.session.store
    beats.set_retention(store, YEAR_FOR_PAYOUTS)
    archiving.move()
    archiving.mover.keep_up()
    store.redis.delete(*(store.keys.prefix + key for key in archiving.stored_keys()))
    age(archiving, 300)
    assert listed(archiving) == [payout.id]


def test_a_plan_stays_while_any_run_has_or_had_it(archiving):
    store, earlier = archiving.session.store, archiving.launch(SUCCEEDS)
    digest, moved = earlier.view().digest, archiving.launch(FAILS)
    store.redis.hset(store.keys("run", moved.id), "earlier_plans", digest)
    store.redis.hincrby(store.keys("plan_users"), digest, 1)
    archiving.move()
    assert not any(key.startswith("plan") for key in archiving.stored_keys())
    age(archiving, 8)
    assert listed(archiving) == [moved.id] and store.archive.plan(digest)
    age(archiving, 30)
    assert rows(archiving) == {}


def test_a_blob_goes_with_the_last_archived_run_that_refers_to_it(tmp_path, redis_server):
    folder, order = tmp_path / "blobs", {"order": "x" * 100_000}
    with Archiving(tmp_path, redis_server.url, env={"WORKFILE_BLOB_URL": str(folder)}) as archiving:
        store = archiving.session.store
        sweeper = Sweeper(store, store.archive.blobs_in_use)

        def sweep():
            """Without the while that is left for readers."""
            store.blobs.ledger.take_released()
            for name in store.redis.zrange(store.keys("blobs_due"), 0, -1):
                store.redis.zadd(store.keys("blobs_due"), {name: 0})
                store.redis.hincrby(store.keys("blob", name.decode()), "touched", -60_000_000)
            sweeper.sweep()
            return [path for path in folder.rglob("*") if notes.KEY.fullmatch(path.name)]

        payout, plain = (archiving.launch(SUCCEEDS, name, inputs=order) for name in ("payout", "plain"))
        decide_until_ended(archiving, payout, plain)
        beats.set_retention(store, YEAR_FOR_PAYOUTS)
        assert archiving.move() == 2 and (stored := sweep())
        age(archiving, 8)
        assert sweep() == stored and payout.outputs() == {"twice": order["order"] * 2}
        age(archiving, 365)
        assert sweep() == []
