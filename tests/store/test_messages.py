"""Our ready-made envelope against what kombu itself publishes and reads."""

import base64
import json

import pytest
from celery import Celery

from workfile_celery.store import messages

REF = messages.AttemptRef("run-1", 'o\'dd "näme"', "each[3].send", 2, "sha256:00", "shop.send")


@pytest.fixture
def app(redis_server, namespace):
    app = Celery(broker=redis_server.url, set_as_current=False)
    app.conf.broker_transport_options = {"global_keyprefix": f"{namespace}:"}
    yield app
    app.close()


def test_every_part_of_the_envelope_is_as_celery_would_publish_it(app, redis_server, namespace):
    ours = json.loads(messages.attempt_message(REF, "default"))
    arguments, keywords, _ = json.loads(ours["body"])
    headers = ours["headers"]
    app.send_task(
        messages.ATTEMPT_TASK,
        arguments,
        keywords,
        queue="default",
        task_id=headers["id"],
        root_id=REF.run,
        shadow=REF.action,
        argsrepr="()",
        kwargsrepr=headers["kwargsrepr"],
        ignore_result=True,
    )
    theirs = json.loads(redis_server.client().rpop(f"{namespace}:default"))
    assert ours.keys() - {"kind", "ticket"} == theirs.keys()
    assert json.loads(base64.b64decode(theirs["body"]))[:2] == [arguments, keywords]
    for part in ("content-type", "content-encoding"):
        assert ours[part] == theirs[part]
    assert headers.items() <= theirs["headers"].items()
    del ours["properties"]["delivery_tag"]
    assert all(theirs["properties"][name] == value for name, value in ours["properties"].items())


def test_kombu_reads_the_envelope_as_a_script_pushes_it(app, redis_server, namespace):
    pushed = b'{"sent":1,' + messages.attempt_message(REF, "default")[1:]
    redis_server.client().lpush(f"{namespace}:default", pushed)
    with app.connection_for_read() as connection:
        message = connection.default_channel.basic_get("default", no_ack=True)
    assert messages.AttemptRef(**message.payload[1]) == REF
    assert message.headers["kwargsrepr"] == f"workflow={REF.workflow!r}, step='each[3].send', attempt=2"
