"""The outbox on a Redis that has replicas."""

from unittest import mock

import pytest

from tests.outbox.test_recovery import counts, unsent
from tests.support.replication import Cluster, Watched
from workfile_celery.client import deferred
from workfile_celery.outbox import sweep

pytestmark = pytest.mark.slow


@pytest.fixture(params=[Watched, Cluster])
def redis(request):
    with request.param() as servers:
        yield servers


@pytest.mark.parametrize("_app", ["session-sqlite"], indirect=True)
def test_rows_that_were_sent_before_a_failover_are_not_made_again(app, shop, redis):
    if isinstance(redis, Cluster):
        redis.follow(shop.deployment.namespace)
    with unsent(app):
        app.start("order", {"n": 1})
        app.trigger("triggered", {"n": 2})
        app.emit("other")
    with mock.patch.object(type(app.table), "delete"), mock.patch.object(deferred.Fleet, "forget"):
        assert sweep() == 3
    redis.kill_primary()
    redis.heal()
    assert sweep() == 3
    assert (counts(shop), app.rows()) == ((1, 1, 1), [])
