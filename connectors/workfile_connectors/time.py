"""The current time. Expressions are pure, so reading the clock is an action, and its result is recorded."""

from datetime import datetime

from workfile_celery.sdk import Connector, Context

time = Connector("time", version="1.0.0", description=__doc__)


@time.action(effect="read")
def now(ctx: Context) -> datetime:
    """The time on the clock that all workers share."""
    return ctx.now()
