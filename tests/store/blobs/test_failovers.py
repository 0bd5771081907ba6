"""Large values under Sentinel and on a cluster."""

import pytest

from tests.store.blobs.support import blobs_under, large
from tests.store.blobs.test_workers import TEXT, run_everything, with_blobs
from tests.support.deployment import Deployment
from tests.support.replication import Cluster, Watched
from workfile_celery.client import erasing
from workfile_celery.client.selection import Selector

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("servers", [Watched, Cluster])
def test_blobs_are_kept_through_a_failover_and_go_with_their_run(tmp_path, servers):
    folder = tmp_path / "blobs"
    with servers() as redis, Deployment(tmp_path, redis.url, 15_000, env=with_blobs(folder)) as own:
        if servers is Cluster:
            redis.follow(own.namespace)
        run = run_everything(own)
        redis.planned_failover()
        outputs = run.outputs()
        assert (outputs["first"]["text"], outputs["child"]) == (TEXT, TEXT + "!")
        assert (outputs["numbers"], outputs["news"]) == (list(range(2000)), {"text": large("news")})
        assert any(TEXT.encode() in path.read_bytes() for path in blobs_under(folder))
        erasure = erasing.erase(own.session, Selector(), run=run.id, apply=True)
        assert erasure.blobs > 0
        assert not any(TEXT.encode() in path.read_bytes() for path in blobs_under(folder))
