"""The connector that puts legacy.py's tasks to work."""

import os
import signal
from pathlib import Path

import legacy
from celery import Celery, signals
from kombu.transport.redis import Channel

from workfile_celery.sdk import Connector

old = Connector("old", version="1.0.0")
for task in (legacy.add, legacy.year_of, legacy.gather, legacy.flaky, legacy.invoice, legacy.described):
    old.task(task, effect="read")
for task in (legacy.notify, legacy.pay, legacy.mishap, legacy.stranded, legacy.overtaken, legacy.replaced):
    old.task(task)
old.task(legacy.charge)
old.task(legacy.mishap, effect="read", name="mishap_read")
old.task(legacy.stranded, effect="read", name="stranded_read")


def client(**settings):
    app = Celery(set_as_current=False)
    options = {"global_keyprefix": os.environ["LEGACY_PREFIX"]}
    app.conf.update(broker_transport_options=options, result_backend_transport_options=options)
    app.conf.update({"broker_url": os.environ["LEGACY_URL"], "result_backend": os.environ["LEGACY_URL"]})
    app.conf.update(settings)
    return app


old.task("legacy.add", effect="read", name="add_by_name")
old.task("legacy.private", app=client(), effect="read")
old.task("legacy.missing", app=client())
old.task("legacy.add", app=client(result_backend=None), name="no_backend")
old.task("legacy.add", app=client(result_backend="rpc://"), name="rpc_backend")
old.task("legacy.add", app=client(broker_url=f"redis+socket://{Path.cwd()}/none.sock"), name="no_broker")
old.task("unserved", app=client(result_expires=1, task_default_queue="nowhere"), name="forgetful")
old.task(legacy.pay, wait=False, name="pay_later")
old.task("legacy.pay", app=client(result_backend=None), wait=False, name="pay_with_no_backend")
nowhere = f"redis+socket://{Path.cwd()}/none.sock"
old.task("legacy.pay", app=client(result_backend=nowhere), wait=False, name="pay_with_backend_down")
old.task("legacy.pay", app=client(broker_url=nowhere), wait=False, name="pay_with_no_broker")
old.task(legacy.stranded, name="rerouted", options={"queue": "celery", "headers": {"tenant": "acme"}})
strict = client(task_create_missing_queues=False)
old.task("legacy.pay", app=strict, wait=False, name="pay_astray", options={"queue": "astray"})


@signals.after_task_publish.connect
def crash_after_sending(body, **_):
    if body[1].get("what") in ("crash", "crash-unawaited"):
        os.kill(os.getpid(), signal.SIGKILL)


def lose_the_reply(put):
    def losing(channel, queue, message, **options):
        put(channel, queue, message, **options)
        if "unanswered" in message["headers"].get("kwargsrepr", ""):
            raise ConnectionResetError

    return losing


Channel._put = lose_the_reply(Channel._put)
