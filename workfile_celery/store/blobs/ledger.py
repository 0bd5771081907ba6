"""What Redis knows of each blob: its pins and its holders. See lua/include/blobs.lua."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

if TYPE_CHECKING:
    from workfile_celery.store.store import Store

# How long a blob waits for its first holder. Only a crash or an unused upload leaves one that long.
PIN_MS: Final = 24 * 3_600_000
UPLOAD: Final = "upload"
# The one pin that does not stop an erasure.
USED: Final = "used"
_AT_ONCE: Final = 200


class Unheld(NamedTuple):
    """A blob that nothing in Redis holds. `touched` changes as soon as that may no longer be true."""

    name: str
    touched: str


class State(NamedTuple):
    """`problem` is why a process last failed to store a value. `overdue_ms` is how far sweeping is behind."""

    is_used: bool
    problem: str | None
    problem_age_ms: int
    overdue_ms: int


class Ledger:
    def __init__(self, store: "Store") -> None:
        self._store = store

    def fleet(self) -> str | None:
        """Return the id that the fleet has left in its blob store, if it has used one."""
        id = self._store.command("HGET", self._store.keys("blob_store"), "fleet")
        return id.decode() if id else None

    def found_fleet(self, id: str) -> None:
        """Record the id, unless another process has been first."""
        self._store.write("HSETNX", self._store.keys("blob_store"), "fleet", id)

    def note_problem(self, problem: str) -> None:
        self._store.write(
            "HSET", self._store.keys("blob_store"), "problem", f"{self._store.now_ms()} {problem}"
        )

    def state(self) -> State:
        store = self._store
        fleet, noted = store.command("HMGET", store.keys("blob_store"), "fleet", "problem")
        at_ms, _, problem = (noted or b"0").decode().partition(" ")
        first = store.command("ZRANGE", store.keys("blobs_due"), 0, 0)
        due_ms = first and store.command("ZSCORE", store.keys("blobs_due"), first[0])
        now_ms = store.now_ms()
        return State(bool(fleet), problem or None, now_ms - int(at_ms), now_ms - int(float(due_ms or now_ms)))

    def reserve(self, name: str, pin: str, run: str | None = None, *, pin_ms: int = PIN_MS) -> str:
        """Pin the name, and hold it for the `run` until that ends. Returns the generation to use."""
        reply = self._store.replicated("any", "reserve_blob", name=name, run=run, pin=pin, pin_ms=pin_ms)
        return str(reply.decode())

    def unpin(self, names: Iterable[str], pin: str) -> None:
        for some in pieces(names):
            self._store.script("release_blobs", names=some, pin=pin)

    def of_run(self, run: str) -> set[str]:
        return set(self._store.members(self._store.keys("run_blobs", run)))

    def let_go(self, names: Iterable[str]) -> None:
        """Have the sweeper look at blobs that archived runs are about to lose, or have just lost."""
        for some in pieces(names):
            self._store.replicated("any", "release_blobs", names=some)

    def take_released(self) -> bool:
        """Pass on to their blobs that some runs have ended or gone. Returns whether there are more."""
        return bool(self._store.script("take_released_blobs", most=_AT_ONCE))

    def look(self, *, reaps: bool) -> tuple[list[Unheld], bool]:
        """Return the unheld among the blobs that are due, and whether more are. With `reaps`, pins lapse."""
        rows, done = self._store.script("look_at_blobs", most=_AT_ONCE, reaps=reaps)
        return _as_unheld(rows), done != -1

    def look_at(self, names: list[str]) -> tuple[list[Unheld], list[str]]:
        """Return the unheld among these, with no time allowed for readers; and those left to look at."""
        rows, done = self._store.script("look_at_blobs", most=_AT_ONCE, names=names)
        return _as_unheld(rows), [] if done == -1 else names[done:]

    def leave_to_archive(self, blobs: Sequence[Unheld]) -> None:
        if blobs:
            self._store.script("settle_blobs", how="archived", blobs=blobs)

    def doom(self, blobs: Sequence[Unheld], token: str) -> list[str]:
        """Return the blobs that are still unheld. No writer can have their names until they are deleted."""
        reply = self._store.replicated("carries_on", "settle_blobs", how="doomed", blobs=blobs, token=token)
        return [name.decode() for name in reply]

    def note_deleted(self, names: Sequence[str], token: str) -> None:
        if names:
            self._store.script("settle_blobs", how="deleted", blobs=[[name] for name in names], token=token)


def _as_unheld(rows: Iterable[Sequence[bytes]]) -> list[Unheld]:
    return [Unheld(name.decode(), touched.decode()) for name, touched in rows]


def pieces(names: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(names)
    while some := list(itertools.islice(rest, _AT_ONCE)):
        yield some
