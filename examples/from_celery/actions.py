import billing_tasks

from workfile_celery.sdk import Connector, Context

billing = Connector("billing", version="1.0.0")
billing.task(billing_tasks.count_calls, effect="read")
billing.task(billing_tasks.price, effect="read")
billing.task(billing_tasks.seat_price, effect="read")
billing.task(billing_tasks.line_total, effect="read")
billing.task(billing_tasks.close_month, effect="write")
billing.task(billing_tasks.send_statement, wait=False, options={"expires": 3600})


@billing.action
def remind(ctx: Context, account: str) -> None:
    billing_tasks.send_statement.delay(account)
