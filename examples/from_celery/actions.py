import billing_tasks

from workfile_celery.sdk import Connector

billing = Connector("billing", version="1.0.0")
billing.task(billing_tasks.count_calls, effect="read")
billing.task(billing_tasks.price, effect="read")
billing.task(billing_tasks.close_month, effect="write")
