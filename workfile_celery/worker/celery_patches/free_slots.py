"""Taking a message only for a free slot, and none once the worker stops.

Celery's own prefetch leaves messages behind whatever runs, however long, while other workers idle. It has a
setting against that only from 5.6.
"""

from contextlib import suppress
from typing import Any, Final

from celery import bootsteps
from celery.worker.state import reserved_requests
from redis.exceptions import RedisError

# Redis answers a request for a message within a second, with or without one.
_ANSWER_S: Final = 2.0


class FreeSlots(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        channel, pool = consumer.task_consumer.channel, consumer.pool

        def wants_more() -> bool:
            # Under gevent, older versions of Celery count only the busy slots in `num_processes`.
            slots = consumer.controller.max_concurrency or max(pool.limit, pool.num_processes)
            # A request that is under way may already have taken a message, which must not stay in the socket.
            return bool(channel._in_poll or len(reserved_requests) < slots)

        channel.qos.can_consume = wants_more

    def stop(self, consumer: Any) -> None:
        if consumer.hub and consumer.connection and consumer.task_consumer:
            _end_request(consumer.task_consumer.channel)

    shutdown = stop


def _end_request(channel: Any) -> None:
    """Put back a message that the last request takes. It would stay in the socket while the worker drains."""
    connection, channel._in_poll = channel._in_poll, None
    if not connection:
        return
    # The beat sends again what is lost here. A channel that has been closed has no connection.
    with suppress(RedisError):
        taken = connection.can_read(_ANSWER_S) and channel.client.parse_response(connection, "BRPOP")
        if taken and channel.connection:
            with channel.conn_or_acquire() as client:
                client.rpush(taken[0].decode(), taken[1])
    connection.disconnect()
