"""The Celery app as it was before the move. Nothing in it has changed, and its own workers still run it."""

import os
from decimal import Decimal

from celery import Celery, chain, chord
from celery.schedules import crontab

app = Celery(
    "billing", broker=os.environ.get("BILLING_REDIS_URL"), backend=os.environ.get("BILLING_REDIS_URL")
)
app.conf.timezone = "Europe/Berlin"
app.conf.beat_schedule = {
    "statements": {
        "task": "billing_tasks.send_statement",
        "schedule": crontab(0, 22, day_of_month="1-7", day_of_week="sat"),
        "args": ["acme"],
    },
}

CALLS = {"acme": 1200, "globex": 300, "initech": 0}
CENTS_PER_CALL = 2


class UnknownAccount(Exception):
    pass


@app.task
def count_calls(account):
    if account not in CALLS:
        raise UnknownAccount(account)
    return CALLS[account]


@app.task
def price(calls) -> int:
    return calls * CENTS_PER_CALL


@app.task
def close_month(amounts, month):
    return {"month": month, "invoices": sum(amount > 0 for amount in amounts), "cents": sum(amounts)}


@app.task
def seat_price():
    return Decimal("19.90")


@app.task
def line_total(unit, seats):
    return unit * seats


@app.task
def send_statement(account):
    print(f"Statement sent to {account}.")


def bill(accounts, month):
    """What bill.yaml replaces."""
    each = [chain(count_calls.s(account), price.s()) for account in accounts]
    return chord(each)(close_month.s(month))
