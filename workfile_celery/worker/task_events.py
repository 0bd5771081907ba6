"""Celery's events for the tasks that the worker's main process never sees, as Flower expects them."""

import logging
import os
import threading
import time
from collections import deque
from typing import Any, Final

from celery import Celery
from celery.events.event import get_exchange
from celery.utils.time import utcoffset

_PAUSE_S: Final = 0.05
# While Redis is away, older events give way to newer ones.
_MOST_KEPT: Final = 10_000
_log: Final = logging.getLogger("workfile.worker")


class TaskEvents:
    """They are sent in batches from a thread, so that no attempt waits for them."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._unsent: deque[dict[str, Any]] = deque(maxlen=_MOST_KEPT)
        self._sending = threading.Lock()
        self._has_some = threading.Event()
        self._sender_in: dict[int, threading.Thread] = {}
        self._producer: Any = None

    def began(self, request: dict[str, Any]) -> None:
        self._add(
            "task-received",
            request,
            name=request["shadow"],
            args=request["argsrepr"],
            kwargs=request["kwargsrepr"],
            root_id=request["root_id"],
            parent_id=None,
            retries=0,
            eta=None,
            expires=None,
        )
        self._add("task-started", request)

    def ended(self, request: dict[str, Any], traced: Any) -> None:
        """`traced` is what the task's tracer returned."""
        if traced.info:
            failure = repr(traced.info.retval)
            self._add("task-failed", request, exception=failure, traceback=traced.retval.traceback)
        else:
            self._add("task-succeeded", request, result=traced.retstr, runtime=traced.runtime)

    def flush(self, **_: Any) -> None:
        with self._sending:
            batch = [self._unsent.popleft() for _ in range(len(self._unsent))]
            try:
                if batch:
                    self._publish(batch)
            except Exception as error:
                _log.debug("%d task events were not sent: %s", len(batch), error)
                self._producer = None

    def _add(self, type: str, request: dict[str, Any], **fields: object) -> None:
        pid = os.getpid()
        about = {"type": type, "uuid": request["id"], "hostname": request["hostname"], "pid": pid}
        self._unsent.append(about | {"timestamp": time.time(), "utcoffset": utcoffset()} | fields)
        if pid not in self._sender_in:
            thread = threading.Thread(target=self._keep_sending, name="workfile-events", daemon=True)
            if self._sender_in.setdefault(pid, thread) is thread:
                thread.start()
        if not self._has_some.is_set():
            self._has_some.set()

    def _keep_sending(self) -> None:
        while self._has_some.wait():
            time.sleep(_PAUSE_S)
            self._has_some.clear()
            self.flush()

    def _publish(self, batch: list[dict[str, Any]]) -> None:
        if self._producer is None:
            connection = self._app.connection_for_write()
            connection.ensure_connection(max_retries=0)
            exchange = get_exchange(connection, self._app.conf.event_exchange)
            self._producer = connection.Producer(exchange=exchange, serializer="json")
        self._producer.publish(batch, routing_key="task.multi")
