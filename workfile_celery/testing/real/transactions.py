"""Inside the transaction around a Django test, what an action would meet on a worker, which has none open."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Final

from django.db import connections
from django.test import TestCase

from workfile_celery.client.transactions import is_in_test

_SAVEPOINT_COMMANDS: Final = ("SAVEPOINT ", "RELEASE SAVEPOINT ", "ROLLBACK TO SAVEPOINT ")


@contextmanager
def as_if_autocommit() -> Iterator[None]:
    """Let a query in the block fail alone, and run the block's `on_commit` callbacks at its end."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if is_in_test(connection) and not connection.needs_rollback:
                stack.enter_context(_unwrapped(connection))
        yield


@contextmanager
def _unwrapped(connection: Any) -> Iterator[None]:
    earlier_callbacks = len(connection.run_on_commit)
    try:
        with (
            connection.execute_wrapper(_Containment(connection)),
            TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True),
        ):
            yield
    finally:
        connection.needs_rollback = False
        # A test that captures callbacks itself would run them again.
        del connection.run_on_commit[earlier_callbacks:]


class _Containment:
    """Keeps a failure within its own query, or within the action's own `atomic()`."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._depth = len(connection.savepoint_ids)

    def __call__(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        connection = self._connection
        savepoints = connection.savepoint_ids[self._depth :]
        if not savepoints or savepoints[0] is None:
            # Django took the failure of an earlier query to have broken the test's transaction.
            connection.needs_rollback = False
        if str(sql).startswith(_SAVEPOINT_COMMANDS):
            return execute(sql, *rest)
        if savepoints and savepoints[0] is None:
            # On a worker this block would be a whole transaction, even with `savepoint=False`.
            connection.savepoint_ids[self._depth] = connection.savepoint()
        if savepoints or connection.vendor != "postgresql":
            return execute(sql, *rest)
        with self._alone():
            return execute(sql, *rest)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Only PostgreSQL refuses all that follows a failed query."""
        # On the driver's own cursor, so that a test which counts queries does not count these.
        with closing(self._connection.connection.cursor()) as cursor:
            cursor.execute("SAVEPOINT workfile_query")
            try:
                yield
            except Exception:
                cursor.execute("ROLLBACK TO SAVEPOINT workfile_query")
                raise
            finally:
                cursor.execute("RELEASE SAVEPOINT workfile_query")
