"""An attempt that awaits an existing Celery task: its way through the store, and when to look again."""

from typing import Final

from workfile_celery.engine.inputs import AttemptUnknown
from workfile_celery.runtime import claims
from workfile_celery.runtime.claims import Claim, Work
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store import journal, watches
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.watches import Watch

FIRST_PAUSE_MS: Final = 50
_LONGEST_PAUSE_MS: Final = 5_000
_LONGEST_PAUSE_IN_DOUBT_MS: Final = 60_000
_LAST_LOOK_MS: Final = 250


def begin(runtime: Runtime, claim: Claim, left_ms: int | None) -> bool:
    """False if the claim is no longer good, and the task must not be sent."""
    ref = claim.ref
    verdict: bytes = runtime.store.script(
        "begin_watch",
        run=ref.run,
        attempt=ref.key,
        nonce=claim.nonce,
        task_id=watches.task_id_of(ref),
        message=watches.check_message(ref),
        lease_ms=runtime.lease_ms,
        left_ms=left_ms,
    )
    return verdict == b"watching"


def read(runtime: Runtime, ref: AttemptRef) -> tuple[int, Watch | None]:
    """The time, and the watch if there still is one."""
    now_ms, stored = runtime.store.script("read_watch", run=ref.run, attempt=ref.key)
    return now_ms, watches.decode_watch(stored) if stored else None


def work(runtime: Runtime, ref: AttemptRef) -> Work | None:
    """None if nobody needs the result any more."""
    with runtime.cache.checkout(ref.run) as loaded:
        _, _, *tail = runtime.store.script(
            "read_watch", run=ref.run, attempt=ref.key, after=loaded.head, seen=loaded.seen
        )
        if not tail:
            return None
        runtime.catch_up(loaded, journal.as_tail(tail[0]))
        return claims.work_of(runtime, loaded, ref)


def go_on(
    runtime: Runtime,
    ref: AttemptRef,
    pause_ms: int,
    *,
    sent: bool = False,
    seen_ms: int | None = None,
    trouble: str | None = None,
    doubt: AttemptUnknown | None = None,
) -> None:
    runtime.store.script(
        "continue_watch",
        run=ref.run,
        attempt=ref.key,
        pause_ms=pause_ms,
        sent=sent,
        seen_ms=seen_ms,
        trouble=trouble,
        doubt=doubt and runtime.store.codec.pack(doubt),
    )


def end(runtime: Runtime, ref: AttemptRef) -> None:
    runtime.store.script("continue_watch", run=ref.run, attempt=ref.key)


def pause_ms(watch: Watch, now_ms: int, kept_ms: int | None) -> int:
    """A fifth of the task's age, so that waiting adds little to a short task and costs little for a long one.

    `kept_ms` is how long the backend keeps a result.
    """
    longest_ms = _LONGEST_PAUSE_IN_DOUBT_MS if watch.doubted else _LONGEST_PAUSE_MS
    pause = min((now_ms - watch.sent_ms) // 5, longest_ms, kept_ms // 4 if kept_ms else longest_ms)
    if watch.timeout_at_ms is not None and (left_ms := watch.timeout_at_ms - now_ms) > 0:
        # Once just before the timeout, for a result that is in time, and once at it, to revoke the task.
        pause = min(pause, left_ms - _LAST_LOOK_MS if left_ms > _LAST_LOOK_MS else left_ms)
    return max(pause, FIRST_PAUSE_MS)
