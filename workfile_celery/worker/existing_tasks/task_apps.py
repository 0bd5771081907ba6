"""Another Celery app's broker, and what its tasks' failures mean."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Final

from celery.exceptions import QueueNotFound
from celery.utils.serialization import get_pickled_exception
from kombu.exceptions import EncodeError, SerializerNotInstalled

from workfile_celery.plan.manifest import ActionManifest
from workfile_celery.sdk import ActionError, UnknownOutcome
from workfile_celery.sdk.errors import Unproven
from workfile_celery.sdk.faults import is_connection_fault, names_connection_fault
from workfile_celery.sdk.tasks import ExistingTask

# Celery stores these when it stops a task or loses it part of the way through, or hides why it gave up.
_CUT_SHORT: Final = frozenset(
    {
        "WorkerLostError",
        "TimeLimitExceeded",
        "SoftTimeLimitExceeded",
        "Terminated",
        "TaskRevokedError",
        "MaxRetriesExceededError",
    }
)
# What Celery makes of an exception whose class cannot be rebuilt from its arguments.
_NOT_REBUILT: Final = re.compile(r"<class '([^']+)'>\((.*)\)", re.DOTALL)
# The class of each exception in a traceback's chain, and of one that is quoted in another's arguments.
_CHAINED: Final = re.compile(r"^(?:[ |]+\| )?(?:[\w<>]+\.)*(\w+)(?::|$)", re.MULTILINE)
_QUOTED: Final = re.compile(r"\b([A-Z]\w*)\(")
_PASSWORD: Final = re.compile(r"(://[^:/@\s]*:)\S+@")
# The state of a task that has succeeded, and whose result its worker has thrown away.
NOT_KEPT: Final = "NOT_KEPT"
_TO_KEEP: Final = "Give the task ignore_result=False, or its workers Celery 5.6.3 or later."


@dataclass(frozen=True)
class Answer:
    """`state` is Celery's, or `NOT_KEPT`. `PENDING` means only that the backend knows nothing.

    `traceback` is None if the worker did not keep it. So is the `result` of a failure.
    """

    state: str
    result: Any
    traceback: str | None = ""


@contextmanager
def broker(existing: ExistingTask) -> Iterator[Any]:
    """A new connection, already open: one from a pool may be dead, and a failed send on it is ambiguous."""
    # Without this, RabbitMQ would not say whether it has a message. Other brokers take no notice of it.
    with existing.app.connection_for_write(transport_options={"confirm_publish": True}) as connection:
        connection.ensure_connection(max_retries=0)
        yield connection


def publish(
    existing: ExistingTask,
    connection: Any,
    task_id: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    extra: Mapping[str, Any],
    *,
    hide_arguments: bool,
) -> None:
    """Send it once, with `extra` options and no retry. `ActionError` means that nothing was sent."""
    # Celery writes into the headers and links that it is given.
    options = {**copy.deepcopy(existing.options), **extra}
    options |= {"task_id": task_id, "connection": connection, "retry": False, "add_to_parent": False}
    if hide_arguments:
        options |= {"argsrepr": "(withheld)", "kwargsrepr": "(withheld)"}
    try:
        if existing.task is None:
            existing.app.send_task(existing.name, args, kwargs, **options)
        else:
            existing.task.apply_async(args, kwargs, **options)
    except (EncodeError, SerializerNotInstalled) as error:
        message = f"The arguments of {existing.name} cannot be serialized: {describe(error)}"
        raise ActionError("task.send", message) from None
    except QueueNotFound as error:
        raise ActionError("task.send", f"{existing.name} was not sent: {describe(error)}") from None


def ignoring_backend(existing: ExistingTask) -> dict[str, Any]:
    """Return the options with which to send a task whose result is not awaited.

    The sender then needs no result backend, while the header leaves the worker to store what it would have.
    """
    ignores = existing.options.get("ignore_result", getattr(existing.task, "ignore_result", None))
    headers = {**(existing.options.get("headers") or {}), "ignore_result": ignores}
    return {"ignore_result": True, "headers": headers}


def revoke(existing: ExistingTask, task_id: str) -> None:
    """Never with `terminate`, which may kill a process that has gone on to another task."""
    with broker(existing) as connection:
        existing.app.control.revoke(task_id, connection=connection)


def failure(existing: ExistingTask, manifest: ActionManifest, answer: Answer) -> Exception:
    """Return what a task's stored exception means to a workflow.

    A backend keeps no exception's cause, so a wrapped timeout shows only in the traceback.
    """
    if answer.result is None:
        message = f"The Celery task {existing.name} failed, and its worker kept no exception. {_TO_KEEP}"
        if manifest.effect == "write":
            return UnknownOutcome(message, code="task.failed")
        return ActionError("task.failed", message, retryable=True)
    error = get_pickled_exception(answer.result)
    if isinstance(error, ActionError | UnknownOutcome):
        return error
    name, text = type(error).__name__, str(error)
    if type(error) is Exception and (original := _NOT_REBUILT.fullmatch(text)):
        name, text = original[1], original[2]
    name = name.rpartition(".")[2]
    message = f"The Celery task {existing.name} failed with {name}: {text}".removesuffix(": ")
    names = {name, *_CHAINED.findall(answer.traceback or ""), *_QUOTED.findall(text)}
    broke_off = isinstance(error, BaseException) and is_connection_fault(error)
    if manifest.effect == "write" and (
        broke_off or names & _CUT_SHORT or any(map(names_connection_fault, names))
    ):
        return UnknownOutcome(message, code=f"task.{name}")
    if manifest.effect == "write" and answer.traceback is None:
        why = f"Its worker kept no traceback, which might show a timeout. {_TO_KEEP}"
        return UnknownOutcome(f"{message.rstrip('.')}. {why}", code=f"task.{name}")
    expected = tuple(getattr(existing.task, "throws", None) or ())
    is_expected = isinstance(error, expected) or name in [kind.__name__ for kind in expected]
    # A worker that does not know the task stores this, with no traceback since nothing ran.
    never_ran = name == "NotRegistered" and not answer.traceback
    kind = ActionError if is_expected or never_ran else Unproven
    return kind(f"task.{name}", message, retryable=manifest.safe_to_repeat)


def not_kept(task_id: str) -> str:
    return f"The Celery task {task_id} succeeded, but its worker kept no result. {_TO_KEEP}"


def describe(error: BaseException) -> str:
    return _PASSWORD.sub(r"\1***@", f"{type(error).__name__}: {error}".removesuffix(": "))
