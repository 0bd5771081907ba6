"""Being a run's decider: taking its lock, and committing until its inputs are used up."""

import logging
import uuid
from typing import Final

from workfile_celery.engine.inputs import Input
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.values import Value
from workfile_celery.runtime.commits import make_commit, take_reply
from workfile_celery.runtime.loaded import LoadedRun
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store import journal
from workfile_celery.store.store import StoreUnavailable

# After this a busy run goes to the back of the control queue, so that it keeps no worker to itself.
WORKER_TURN_S: Final = 1.0
_log: Final = logging.getLogger("workfile.runtime")


def decide(runtime: Runtime, run: str) -> None:
    """Take the run's waiting inputs, unless another process is already doing so."""
    with runtime.cache.checkout(run) as loaded:
        acquire_and_decide(runtime, loaded, WORKER_TURN_S)


def deliver(runtime: Runtime, run: str, entry: Input | None) -> bool:
    """Store an operator's request and make the first decisions on it. False if the run has already ended."""
    packed = runtime.store.codec.pack(entry) if entry else None
    with runtime.cache.checkout(run) as loaded:
        verdict = acquire_and_decide(runtime, loaded, 0.05, input=packed, revive=True)
    if verdict == b"missing":
        raise journal.no_such_run(run)
    return verdict != b"ended"


def acquire_and_decide(
    runtime: Runtime, loaded: LoadedRun, turn_s: float, token: str | None = None, **brought: Value
) -> bytes:
    token = token or uuid.uuid4().hex
    reply = runtime.store.script(
        "acquire",
        run=loaded.id,
        token=token,
        lease_ms=runtime.lease_ms,
        after=loaded.head,
        seen=loaded.seen,
        **brought,
    )
    verdict: bytes = reply[0]
    if verdict == b"newer_format":
        journal.check_format(reply[1])
    if verdict == b"yours":
        decide_while_locked(runtime, loaded, token, turn_s, reply[1])
    return verdict


def decide_while_locked(
    runtime: Runtime, loaded: LoadedRun, token: str, turn_s: float, tail: Value = None
) -> None:
    """An error that is not a refusal leaves the lock to expire, which the beat counts as a crash."""
    store, clock = runtime.store, runtime.clock
    hand_over_at = clock.monotonic() + turn_s
    try:
        if tail is not None:
            runtime.catch_up(loaded, journal.as_tail(tail))
        while (loaded.waiting or loaded.more) and not loaded.state.ended:
            commit = make_commit(runtime, loaded, token, hand_over=clock.monotonic() > hand_over_at)
            reply = store.script(
                "commit", run=loaded.id, commit=commit, previous=loaded.last_commit, seen=loaded.seen
            )
            verdict = take_reply(runtime, loaded, reply)
            if verdict == b"conflict":
                # This commit may itself have been stored, with only its reply lost.
                store.script("unlock", run=loaded.id, token=token, head=0)
            if verdict != b"again":
                return
        store.script("unlock", run=loaded.id, token=token, head=loaded.head, status=loaded.state.status)
    except StoreUnavailable:
        raise
    except WorkfileError as refusal:
        loaded.forget()
        decline(runtime, loaded.id, refusal, token=token)


def decline(runtime: Runtime, run: str, refusal: WorkfileError, attempt: str = "", **held: str) -> None:
    """Leave the work due for a process that can do it, and say why where `show` will find it."""
    note = f"A process could not work on it: {refusal.message}"
    longest_ms = min(runtime.lease_ms, 5_000)
    if (
        runtime.store.script("decline", run=run, attempt=attempt, note=note, longest_ms=longest_ms, **held)
        != b"gone"
    ):
        _log.warning("Run %s is left for another worker. %s", run, refusal.message)
