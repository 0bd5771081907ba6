"""The ended runs of a Redis in format 1 are archived, and stay whole."""

import shutil

import pytest

from tests.archive.support import listed
from tests.support.archiving import Archiving
from tests.support.deployment import Started
from tests.system.compatibility.dumps import NAMESPACE, restore
from tests.system.compatibility.test_format_1 import FIXTURE
from workfile_celery.plan.labels import pairs


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("dump", ["redis.jsonl", "earlier-rules.jsonl"])
def test_they_move_and_then_show_and_replay_as_before(tmp_path, redis, dump, is_full):
    shutil.copy(FIXTURE / "depot.py", tmp_path)
    restore(redis.client(), FIXTURE / dump)
    with Archiving(tmp_path, redis.url, namespace=NAMESPACE) as archiving:
        ids = listed(archiving)
        ended = [run for id in ids if (run := Started(archiving, id, "")).view().ended_at]
        before = [(vars(run.view()) | {"labels": None}, run.history()) for run in ended]
        redis.client().config_set("maxmemory", int(is_full))

        assert archiving.move() == len(ended) > 0
        archiving.session.close()
        assert [(vars(run.ended()) | {"labels": None}, run.history()) for run in ended] == before
        assert listed(archiving) == ids and archiving.in_redis(*(run.id for run in ended)) == []


@pytest.mark.parametrize("is_full", [False, True])
def test_they_get_their_labels_on_the_way(tmp_path, redis, is_full):
    restore(redis.client(), FIXTURE / "redis.jsonl")
    with Archiving(tmp_path, redis.url, namespace=NAMESPACE) as archiving:
        [queued, *_] = listed(archiving, workflow="queued", status="queued")
        Started(archiving, queued, "").cancel()
        redis.client().config_set("maxmemory", int(is_full))
        archiving.move()
        [label, *_] = pairs(Started(archiving, queued, "").view().labels)
        assert archiving.in_redis(queued) == [] and queued in listed(archiving, search=label[1])
