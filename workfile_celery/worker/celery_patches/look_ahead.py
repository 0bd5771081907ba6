"""Fetching the next messages while quick attempts run, so that a freed slot need not wait for Redis.

Celery's own prefetch leaves messages behind whatever runs, however long, while other workers idle. These are
taken only while slots are turning over quickly, and go back to their queue if none comes free. Where
that cannot be done, a worker takes a message only for a free slot.
"""

import time
from collections import deque
from contextlib import suppress
from typing import Any, Final

import msgspec
from celery import bootsteps
from celery.worker import state
from celery.worker.state import reserved_requests
from redis.exceptions import RedisError

_QUICK_S: Final = 0.02
# Redis answers a request for a message within a second, with or without one.
_ANSWER_S: Final = 2.0


class LookAhead(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._line: _Line | None = None

    def start(self, consumer: Any) -> None:
        # Only the prefork pool wakes the event loop when a slot comes free.
        if consumer.hub and consumer.pool.uses_semaphore and not consumer.controller.autoscale:
            self._line = _Line(consumer)
        else:
            _take_only_for_free_slots(consumer)

    def stop(self, consumer: Any) -> None:
        line, self._line = self._line, None
        if line:
            line.close()
        if consumer.hub and consumer.connection and consumer.task_consumer:
            _end_request(consumer.task_consumer.channel)

    shutdown = stop


def _take_only_for_free_slots(consumer: Any) -> None:
    """Celery has a setting for this only from 5.6."""
    channel, pool = consumer.task_consumer.channel, consumer.pool

    def wants_more() -> bool:
        # Under gevent, older versions of Celery count only the busy slots in `num_processes`.
        slots = consumer.controller.max_concurrency or max(pool.limit, pool.num_processes)
        return bool(channel._in_poll or len(reserved_requests) < slots)

    channel.qos.can_consume = wants_more


def _end_request(channel: Any) -> None:
    """On any pool, a message that the last request takes would stay in the socket while the worker drains."""
    connection, channel._in_poll = channel._in_poll, None
    if not connection:
        return
    with suppress(RedisError):
        if connection.can_read(_ANSWER_S) and (taken := channel.client.parse_response(connection, "BRPOP")):
            _put_back(channel, taken[0].decode(), taken[1])
    connection.disconnect()


def _put_back(channel: Any, queue: str, message: bytes) -> None:
    # The beat sends again what is lost here. A channel that has been closed has no connection.
    if channel.connection:
        with suppress(RedisError), channel.conn_or_acquire() as client:
            client.rpush(queue, message)


class _Line:
    """Stands between the transport and Celery, for as long as one connection lasts."""

    def __init__(self, consumer: Any) -> None:
        self._pool, self._hub = consumer.pool, consumer.hub
        self._channel = consumer.task_consumer.channel
        self._queues = frozenset(consumer.app.amqp.queues)
        self._held: deque[tuple[Any, str]] = deque()
        self._handed_at: deque[float] = deque([-_QUICK_S], maxlen=self._pool.num_processes + 1)
        self._timer: Any = None
        transport = self._channel.connection
        self._deliver, transport._deliver = transport._deliver, self._receive
        self._channel.qos.can_consume = self._wants_more
        self._hub.on_tick.add(self._hand_over)

    def close(self) -> None:
        self._hub.on_tick.discard(self._hand_over)
        self._give_back()

    def _wants_more(self) -> bool:
        # A request that is under way may already have taken a message, which must not stay in the socket.
        if self._channel._in_poll:
            return True
        slots: int = self._pool.num_processes
        return len(reserved_requests) + len(self._held) < (2 * slots if self._is_brisk() else slots)

    def _is_brisk(self) -> bool:
        """More messages than slots were handed over just now, so some attempts have been quick."""
        return time.monotonic() - self._handed_at[0] < _QUICK_S

    def _receive(self, message: Any, queue: str) -> None:
        if queue not in self._queues:
            self._deliver(message, queue)
            return
        self._held.append((message, queue))
        self._hand_over()
        if self._held and self._timer is None:
            self._timer = self._hub.call_later(_QUICK_S, self._look_again)

    def _hand_over(self) -> None:
        stopping = state.should_stop is not None or state.should_terminate is not None
        while self._held and not stopping and len(reserved_requests) < self._pool.num_processes:
            self._handed_at.append(time.monotonic())
            self._deliver(*self._held.popleft())
            # The pool would first ask the event loop whether an idle process's pipe has room, as it has.
            self._hub.consolidate_callback(list(self._pool._pool._all_inqueues))

    def _look_again(self) -> None:
        self._timer = None
        self._hand_over()
        if not self._is_brisk():
            self._give_back()
        elif self._held:
            self._timer = self._hub.call_later(_QUICK_S, self._look_again)

    def _give_back(self) -> None:
        while self._held:
            message, queue = self._held.pop()
            _put_back(self._channel, queue, msgspec.json.encode(message))
