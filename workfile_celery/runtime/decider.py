"""Being a run's decider: taking its lock, and committing until its inputs are used up."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from workfile_celery.engine.inputs import AttemptClaimed, AttemptOutcome, AttemptSucceeded, Input
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.commits import make_commit
from workfile_celery.runtime.loaded import LoadedRun
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.slots import Slot
from workfile_celery.store import archived, attempts, commits, going_on, journal
from workfile_celery.store.blobs.pins import unpinning
from workfile_celery.store.codec import Codec
from workfile_celery.store.commits import Commit, Committed, Result
from workfile_celery.store.journal import Tail
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.slots import HandOff
from workfile_celery.store.store import StoreUnavailable

# After this a busy run goes to the back of the control queue, so that it keeps no worker to itself.
WORKER_SLICE_S: Final = 1.0
_OPERATOR_SLICE_S: Final = 0.05
_log: Final = logging.getLogger("workfile.runtime")


@unpinning
def decide(runtime: Runtime, run: str) -> None:
    """Decide on the run's waiting inputs, unless another process is already doing so."""
    with runtime.cache.checkout(run) as loaded:
        _acquire_and_decide(runtime, loaded, uuid.uuid4().hex, WORKER_SLICE_S)


@unpinning
def deliver(runtime: Runtime, run: str, input: Input | None) -> bool:
    """Store an operator's request and make the first decisions on it. Returns False if the run has ended."""
    store, token = runtime.store, uuid.uuid4().hex
    packed = store.codec.pack(input) if input else None
    with runtime.cache.checkout(run) as loaded, _unlocking_if_interrupted(runtime, run, token):
        tail = commits.acquire(
            store, run, loaded.position, token, runtime.lease_ms, input=packed, revive=True
        )
        if isinstance(tail, Tail):
            _decide_while_locked(runtime, loaded, token, _OPERATOR_SLICE_S, tail)
    if tail == "missing" and not archived.find(store, run):
        raise journal.no_such_run(run)
    return tail not in ("ended", "missing")


@contextmanager
def _unlocking_if_interrupted(runtime: Runtime, run: str, token: str) -> Iterator[None]:
    """Leave the run to a worker at once, not after a lease, on a cancellation, a gevent timeout or Ctrl-C."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception | GeneratorExit):
            with suppress(WorkfileError):
                commits.unlock(runtime.store, run, token)
        raise


@unpinning
def take_result(
    runtime: Runtime,
    ref: AttemptRef,
    nonce: str,
    outcome: AttemptOutcome,
    *,
    is_late: bool,
    is_unsafe: bool,
    slot: Slot | None = None,
) -> None:
    """Store an attempt's outcome, and decide what follows it unless another process is deciding.

    Where it can, it decides first and sends both in one call. The last call gets `slot` its next attempt.
    """
    with runtime.cache.checkout(ref.run) as loaded:
        codec, has_fleets_key = runtime.store.codec, True
        try:
            encoded = loaded.encode_result(outcome, codec)
        except WorkfileError as refusal:
            if refusal.code != "deployment.secret_key":
                raise
            # The fleet has changed its key during the attempt, and can still read the earlier one.
            encoded, has_fleets_key = loaded.encode_result(outcome, Codec(codec.keyring.offline)), False
        result = Result(ref.key, nonce, encoded, is_unsafe)
        may_decide = has_fleets_key and not is_late and _is_alone(loaded, ref)
        commit = _decide_ahead(runtime, loaded, outcome, result) if may_decide else None
        if commit is None:
            # A failure or a win may stop the run's other attempts, so it is decided before one is started.
            can_wait = type(outcome) is AttemptSucceeded and not runtime.programs.may_stop_on_success(
                ref.digest
            )
            early = slot.offer() if slot and can_wait else None
            _acquire_and_decide(runtime, loaded, uuid.uuid4().hex, WORKER_SLICE_S, result, slot, early)
            return
        hand_off = slot.offer(is_alone=True) if slot else None
        if (
            slot
            and hand_off
            and (went_on := going_on.send(runtime.store, loaded.position, commit, result, hand_off))
        ):
            loaded.note_committed(loaded.head + 1, went_on.at_ms)
            loaded.note_claimed(
                AttemptClaimed(went_on.ref.step, went_on.ref.attempt, slot.worker), went_on.claim_bytes
            )
            return
        committed = commits.commit(
            runtime.store, loaded.id, loaded.position, loaded.last_commit, commit, result, hand_off
        )
        try:
            _follow(runtime, loaded, committed)
        except StoreUnavailable:
            raise
        except WorkfileError as refusal:
            # What came meanwhile is unreadable here, but the result is stored and the slot may hold a claim.
            loaded.forget()
            if committed and committed.again:
                decline(runtime, loaded.id, refusal, token=nonce)
            return
        if committed is None:
            _acquire_and_decide(runtime, loaded, nonce, WORKER_SLICE_S, slot=slot)
        elif committed.again:
            _decide_while_locked(runtime, loaded, nonce, WORKER_SLICE_S, slot=slot)


def decline(
    runtime: Runtime,
    run: str,
    refusal: WorkfileError,
    attempt: str = "",
    *,
    token: str | None = None,
    nonce: str | None = None,
) -> None:
    """Leave the work due for a process that can do it, and say why where `show` will find it."""
    note, longest_ms = f"A process could not work on it: {refusal.message}", min(runtime.lease_ms, 5_000)
    if attempts.decline(runtime.store, run, attempt, note, longest_ms, token=token, nonce=nonce):
        _log.warning("Run %s is left for another worker. %s", run, refusal.message)


def _is_alone(loaded: LoadedRun, ref: AttemptRef) -> bool:
    """Whether this is the run's only attempt in flight.

    Only then do we decide without the lock, since a conflict forces a reload.
    """
    only_claims = all(type(input) is AttemptClaimed for input in loaded.waiting)
    return only_claims and not loaded.more and loaded.state.working == {ref.step}


def _decide_ahead(
    runtime: Runtime, loaded: LoadedRun, outcome: AttemptOutcome, result: Result
) -> Commit | None:
    loaded.expect(outcome, len(result.input.data) + result.input.outside)
    try:
        return make_commit(runtime, loaded, result.nonce)
    except Exception:
        # The result must be stored even if deciding on it crashes.
        loaded.forget()
        return None


def _acquire_and_decide(
    runtime: Runtime,
    loaded: LoadedRun,
    token: str,
    slice_s: float,
    result: Result | None = None,
    slot: Slot | None = None,
    hand_off: HandOff | None = None,
) -> None:
    tail = commits.acquire(
        runtime.store,
        loaded.id,
        loaded.position,
        token,
        runtime.lease_ms,
        result=result,
        hand_off=hand_off,
        may_defer=bool(hand_off and slot and slot.is_quick()),
    )
    if isinstance(tail, Tail):
        _decide_while_locked(runtime, loaded, token, slice_s, tail, slot)


def _decide_while_locked(
    runtime: Runtime,
    loaded: LoadedRun,
    token: str,
    slice_s: float,
    tail: Tail | None = None,
    slot: Slot | None = None,
) -> None:
    """Commit until no input waits, or `slice_s` has passed, and give up the lock.

    An error that is not a refusal leaves the lock to expire, which the beat counts as a crash.
    """
    store, clock = runtime.store, runtime.clock
    hand_over_at = clock.monotonic() + slice_s
    try:
        if tail is not None:
            runtime.catch_up(loaded, tail)
        while (loaded.waiting or loaded.more) and not loaded.state.ended:
            commit = make_commit(runtime, loaded, token, hand_over=clock.monotonic() > hand_over_at)
            committed = _store(
                runtime, loaded, commit, None, slot.offer() if slot and not commit.more else None
            )
            if committed is None:
                # This commit may itself have been stored, with only its reply lost.
                commits.unlock(store, loaded.id, token)
            if committed is None or not committed.again:
                return
        commits.unlock(store, loaded.id, token, loaded.head, loaded.state.status)
    except StoreUnavailable:
        raise
    except WorkfileError as refusal:
        loaded.forget()
        decline(runtime, loaded.id, refusal, token=token)


def _store(
    runtime: Runtime, loaded: LoadedRun, commit: Commit, result: Result | None, hand_off: HandOff | None
) -> Committed | None:
    """Send the commit, and bring `loaded` in line with the answer."""
    committed = commits.commit(
        runtime.store, loaded.id, loaded.position, loaded.last_commit, commit, result, hand_off
    )
    _follow(runtime, loaded, committed)
    return committed


def _follow(runtime: Runtime, loaded: LoadedRun, committed: Committed | None) -> None:
    if committed is None:
        loaded.forget()
    elif committed.tail:
        runtime.catch_up(loaded, committed.tail)
    else:
        loaded.note_committed(committed.number, committed.at_ms)
