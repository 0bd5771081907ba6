"""A Celery app that knows nothing of workflows."""

import os
import signal
import time
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from celery import Celery, group, shared_task

app = Celery("legacy", broker=os.environ["LEGACY_URL"], backend=os.environ["LEGACY_URL"])
app.conf.broker_transport_options = {"global_keyprefix": os.environ["LEGACY_PREFIX"]}
app.conf.result_backend_transport_options = {"global_keyprefix": os.environ["LEGACY_PREFIX"]}
app.conf.task_routes = {"legacy.stranded": {"queue": "unserved"}}


class CardDeclined(Exception):
    def __init__(self, card, reason):
        super().__init__(f"{card} is {reason}")


@app.task
def add(x, y=10):
    return x + y


@app.task(shared=False)
def private(word):
    return word.upper()


@shared_task
def year_of(moment: datetime) -> int:
    return moment.year


@app.task
def invoice():
    at = datetime.fromisoformat("2026-01-02T03:04:05")
    return {"total": Decimal("1.10"), "id": UUID(int=1), "when": [at, at.date(), at.time()]}


@app.task
def described(value):
    return repr(value)


@app.task
def gather(first, *more, **named):
    return [first, more, named]


@app.task(bind=True, max_retries=2)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0)
    return self.request.retries


@app.task(bind=True)
def overtaken(self, fails):
    """As if its first try stored RETRY just after its second stored the result, and before anyone looked."""
    if not self.request.retries:
        raise self.retry(countdown=0)
    store = self.backend.store_result

    def store_retry_instead(task_id, *_, **__):
        del self.backend.store_result
        store(task_id, None, "RETRY")

    self.backend.store_result = store_retry_instead
    if fails:
        raise ValueError("No such account.")
    return "second"


@app.task(bind=True)
def replaced(self):
    return self.replace(group(add.s(n) for n in range(8)))


@app.task(ignore_result=True)
def notify():
    return "sent"


@app.task(bind=True)
def pay(self, what):
    """Notes its id in a file named `what`, then waits for the file `what`.open."""
    with Path(what).open("a") as file:
        print(self.request.id, file=file)
    while not Path(f"{what}.open").exists():
        time.sleep(0.01)
    return {"paid": what}


@app.task
def mishap(kind) -> int:
    if kind == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "lies":
        return "seven"
    raise {
        "value": ValueError("No such account."),
        "card": CardDeclined("visa", "expired"),
        "reset": ConnectionResetError(),
    }[kind]


@app.task(bind=True, throws=(CardDeclined, RuntimeError), max_retries=1)
def charge(self, kind):
    if kind == "gives up":
        raise self.retry(countdown=0)
    if kind == "wraps":
        raise RuntimeError("The gateway failed.") from TimeoutError("timed out")
    raise CardDeclined("visa", "expired")


@app.task
def stranded():
    return "late"
