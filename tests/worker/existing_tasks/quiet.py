"""A Celery app whose tasks ignore their results, by their own setting or by the app's."""

import os
from pathlib import Path

from celery import Celery

app = Celery("quiet", broker=os.environ["QUIET_BROKER"], backend=os.environ["QUIET_BACKEND"])
app.conf.broker_transport_options = {"global_keyprefix": os.environ["QUIET_PREFIX"]}
app.conf.task_ignore_result = os.environ["QUIET_BY"] == "app"
# No worker serves the default queue.
app.conf.task_routes = {"quiet.*": {"queue": "hushed"}}
task = app.task(
    bind=True, throws=(LookupError,), **{} if app.conf.task_ignore_result else {"ignore_result": True}
)


@task
def total(self, amounts):
    if not self.request.retries:
        raise self.retry(countdown=0)
    return {"total": sum(amounts)}


@task
def mail(self, to) -> None:
    with Path(to).open("a") as file:
        print(self.request.id, file=file)


@task
def refuse(self) -> None:
    raise LookupError("No such account.") from TimeoutError()
