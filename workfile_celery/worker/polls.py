"""The task of one poll: claim the source, call its function, and admit the items together with the cursor."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Final

from workfile_celery.engine.inputs import Event
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.connections import NoConnection, check_hosts
from workfile_celery.plan import times
from workfile_celery.plan.conform import conformer
from workfile_celery.plan.types import JSON
from workfile_celery.plan.values import Secret, Value, check_size, reveal
from workfile_celery.plan.workflow import TriggerEntry
from workfile_celery.runtime.scrubbing import Scrubber
from workfile_celery.sdk import ActionError, Context, Item
from workfile_celery.sdk.polls import BoundPoll
from workfile_celery.store import deployments, events, sources
from workfile_celery.store.admit import Advance
from workfile_celery.store.deployments import Deployment
from workfile_celery.store.sources import ClaimedPoll
from workfile_celery.store.versioning import check_format
from workfile_celery.worker import interrupts, logs
from workfile_celery.worker.keeping import PollKeeper
from workfile_celery.worker.process import WorkerProcess
from workfile_triggers.admission import Admission, Incoming
from workfile_triggers.policy import clipped

_TIMEOUT_S: Final = 600
_LONGEST_BACKOFF_MS: Final = 300_000
# Another worker may well be able to do what this one cannot.
_DECLINED_MS: Final = 1_000
_LONGEST_PROBLEM: Final = 1_000
_log: Final = logging.getLogger("workfile.poll")


class _Failed(Exception):
    def __init__(self, problem: str, pause_ms: int) -> None:
        self.problem = problem
        self.pause_ms = pause_ms


def perform(process: WorkerProcess, source: str) -> None:
    store = process.runtime.store
    claim = sources.claim_poll(store, source, uuid.uuid4().hex, process.runtime.lease_ms)
    if claim is None:
        return
    with _keeping_lease(process, claim):
        try:
            check_format(claim.format, "The poll")
            _poll(process, claim)
            return
        except _Failed as failure:
            problem, pause_ms = failure.problem, failure.pause_ms
        except WorkfileError as refusal:
            problem, pause_ms = f"{refusal.code}: {refusal.message}", _DECLINED_MS
    problem = clipped(problem, _LONGEST_PROBLEM)
    if sources.defer(store, source, claim.nonce, problem, pause_ms):
        _log.warning("A poll failed, and is tried again in %.1f s. %s", pause_ms / 1000, problem)


def backoff_ms(interval_ms: int, failures: int) -> int:
    """The interval, doubled for each earlier failure in a row up to five minutes."""
    return max(interval_ms, min(interval_ms << min(failures, 20), _LONGEST_BACKOFF_MS))


def _poll(process: WorkerProcess, claim: ClaimedPoll) -> None:
    runtime = process.runtime
    store = runtime.store
    deployment = deployments.find(store, claim.workflow_id)
    name = deployment.entry_of_source(claim.id) if deployment else None
    if deployment is None or name is None:
        return
    record = deployment.active.record
    entry = next(e for e in runtime.programs.plan(record.digest).workflow.triggers if e.name == name)
    poll = _function(process, entry)
    config = record.entries[name].config
    interval_ms = times.to_ms(times.parse_duration(reveal(config).get("interval", "1m")))
    pause_ms = backoff_ms(interval_ms, claim.failures)
    cursor = (
        reveal(store.codec.unpack(claim.cursor.data, Value, claim.cursor.sealed)) if claim.cursor else None
    )
    connector = entry.trigger.name.partition(".")[0]
    connection = process.project.open_connection(connector, entry.connection)
    process.host.prepare(connector, poll.function)
    scrubber = Scrubber([config, record.inputs], connection.secrets, connection.credentials)
    context = _context(process, claim, deployment, entry, connection.value, scrubber)
    about = f"{deployment.name}, {entry.name}"
    try:
        check_hosts(entry.connection, connection.literal_hosts, entry.config)
    except NoConnection as refusal:
        raise _Failed(f"{about}: deployment.connection: {refusal.with_help}", pause_ms) from None
    with logs.scrubbed_by(scrubber):
        try:
            with interrupts.interruptible(_TIMEOUT_S, claim):
                items, reached = process.host.call(
                    connector, context, lambda: poll.call(context, reveal(config), cursor)
                )
            conformer(JSON)(reached)
        except interrupts.Interrupted:
            raise _Failed(f"{about}: action.timeout: It took more than {_TIMEOUT_S} s.", pause_ms) from None
        except ActionError as error:
            pause_ms = max(pause_ms, times.to_ms(error.retry_after or timedelta(0)))
            raise _Failed(scrubber.text(f"{about}: {error.code}: {error.message}"), pause_ms) from None
        except (Exception, SystemExit) as error:
            context.log.error("%s raised an exception.", entry.trigger.name, exc_info=error)
            raise _Failed(scrubber.text(f"{about}: {type(error).__name__}: {error}"), pause_ms) from None
    # A cursor is made of the source's data, which nothing marks.
    sensitive = runtime.programs.needs_secret_key(record.digest)
    packed = store.codec.pack(Secret(reached) if sensitive else scrubber.data(reached))
    advance = Advance(claim.id, claim.nonce, packed, store.now_ms() + interval_ms)
    found = [_incoming(item, scrubber) for item in items]
    try:
        Admission(store, runtime.programs).advance(deployment, found, advance, help_s=0.25)
    except WorkfileError as refusal:
        raise _Failed(f"{about}: {refusal.code}: {refusal.message}", pause_ms) from None


def _incoming(item: Item[Value], scrubber: Scrubber) -> Incoming:
    payload = scrubber.data(item.payload)
    if item.problem is None:
        return Incoming(payload, item.id)
    return Incoming(payload, item.id, scrubber.text(item.problem), is_damaged=not item.is_whole)


def _function(process: WorkerProcess, entry: TriggerEntry) -> BoundPoll:
    pinned = entry.trigger
    poll = process.project.poll(pinned.name)
    if poll is None or poll.manifest.version.partition(".")[0] != pinned.version.partition(".")[0]:
        message = f"Worker {process.name} does not have version {pinned.version} of {pinned.name}."
        raise WorkfileError("unsupported.feature", message)
    return poll


def _context(
    process: WorkerProcess,
    claim: ClaimedPoll,
    deployment: Deployment,
    entry: TriggerEntry,
    connection: object,
    scrubber: Scrubber,
) -> Context:
    runtime, attempt = process.runtime, claim.failures + 1

    def emit(name: str, payload: Value) -> None:
        check_size(payload, deployment.limits.value_bytes)
        conformer(JSON)([name, payload])
        event = Event(name, scrubber.data(payload))
        events.publish(runtime.store, event, retention_ms=runtime.retention.events_ms)

    def now() -> datetime:
        return times.EPOCH + timedelta(milliseconds=runtime.store.now_ms())

    return Context(
        run_id="",
        workflow=deployment.name,
        step=entry.name,
        attempt=attempt,
        connection=connection,
        log=logs.StepLog("poll", deployment.name, entry.name, attempt),
        emit=emit,
        now=now,
        _keeper=PollKeeper(runtime, scrubber),
    )


@contextmanager
def _keeping_lease(process: WorkerProcess, claim: ClaimedPoll) -> Iterator[None]:
    """If the source is lost to another poll or to a redeploy, this one is stopped where the pool allows."""
    runtime, done = process.runtime, threading.Event()

    def keep() -> None:
        while not done.wait(runtime.lease_ms / 6000):
            try:
                if not sources.renew_poll(runtime.store, claim, runtime.lease_ms):
                    interrupts.abandon(claim)
                    return
            except WorkfileError:
                _log.exception("The lease of a poll could not be renewed.")

    threading.Thread(target=keep, name="workfile-poll-lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()
