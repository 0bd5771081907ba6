"""The connector of the benchmarks' workflows."""

import time

from workfile_celery.sdk import Connector, Context

bench = Connector("bench", version="1.0.0")


# Left as an unsafe write, the default, so that it takes the most careful path.
@bench.action()
def increment(ctx: Context, number: int) -> int:
    return number + 1


@bench.action(effect="read")
def fetch(ctx: Context, number: int, wait_ms: int) -> int:
    time.sleep(wait_ms / 1000)
    return number + 1
