"""The connector that puts quiet.py's tasks to work."""

import quiet
from celery import Celery

from workfile_celery.sdk import Connector

hush = Connector("hush", version="1.0.0")
for task in (quiet.total, quiet.mail, quiet.refuse):
    hush.task(task)
hush.task(quiet.refuse, effect="read", name="refuse_read")

# An app that only sends, and does not know that the task's own app ignores results.
stranger = Celery(
    broker=quiet.app.conf.broker_url, backend=quiet.app.conf.result_backend, set_as_current=False
)
stranger.conf.broker_transport_options = quiet.app.conf.broker_transport_options
hush.task("quiet.total", app=stranger, name="total_by_name", options={"queue": "hushed"})
