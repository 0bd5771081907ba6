"""Moving the fleet to a new secret key: the switch, and encrypting again what the earlier keys encrypted."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from workfile_celery.client import links
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.links import LinkRef, links_in
from workfile_celery.store import keyring, resealing
from workfile_celery.store.blobs.rekeying import rekey_blobs
from workfile_celery.store.key_record import KeyRecord
from workfile_celery.store.keyring import FleetKeys, Keyring

_MOST_PASSES: Final = 10
# For a call that was encrypted just before its process saw the switch.
_IN_FLIGHT_S: Final = 1.0
_POLLS_AWAITED_S: Final = 30.0


class Pass:
    """One look at every encrypted value. Each counter goes by the plural noun for what holds the values."""

    def __init__(self, keys: Keyring, *, rewrites: bool) -> None:
        self._keys = keys
        self.rewrites = rewrites
        self.earlier: Counter[str] = Counter()
        self.rewritten: Counter[str] = Counter()
        self.unreadable: Counter[str] = Counter()
        self.links: set[LinkRef] = set()

    def again(self, noun: str, values: bytes, seal: bytes) -> bytes | None:
        """Count the values. Returns them under the new key, if they are to be rewritten."""
        for key in self._keys.keys:
            if (plain := key.decrypt(values, seal)) is not None:
                break
        else:
            self.unreadable[noun] += 1
            return None
        self.links.update(links_in(plain, self._keys.earlier))
        if key is self._keys.newest:
            return None
        self.earlier[noun] += 1
        return self._keys.newest.encrypt(plain, seal) if self.rewrites else None


# Takes a pass through encrypted values that are not in Redis.
Elsewhere: TypeAlias = Callable[[Pass], None]


@dataclass
class Rekeyed:
    """`key` is the id of WORKFILE_SECRET_KEY, and `in_use` says whether the fleet encrypts with it.

    Values are `left` under an earlier key, or `unreadable` with any of this process's. `runs_with_links`
    wait on a link that an earlier key signed.
    """

    key: str
    in_use: bool
    rewritten: dict[str, int] = field(default_factory=dict)
    left: dict[str, int] = field(default_factory=dict)
    unreadable: dict[str, int] = field(default_factory=dict)
    runs_with_links: list[str] = field(default_factory=list)
    can_drop_earlier_keys: bool = False


def rekey(
    session: Session, *, check: bool = False, force: bool = False, elsewhere: Sequence[Elsewhere] = ()
) -> Rekeyed:
    """Have the fleet encrypt with WORKFILE_SECRET_KEY, and rewrite what it has stored under earlier keys.

    With `check`, it only looks. It may be interrupted at any point, and run again.
    """
    store, keys = session.store, session.store.codec.keyring
    if not keys.has_key:
        raise WorkfileError("deployment.secret_key", "Set WORKFILE_SECRET_KEY to the new key.")

    def take_pass(*, rewrites: bool) -> Pass:
        taken = Pass(keys, rewrites=rewrites)
        for noun, page in resealing.everything(store):
            changes = [(old, new) for old in page if (new := taken.again(noun, old.values, old.seal))]
            taken.rewritten[noun] += resealing.replace(store, changes)
        blobs = rekey_blobs(store, rewrites=rewrites)
        taken.earlier += Counter(blobs=blobs.earlier)
        taken.rewritten["blobs"] += blobs.earlier * rewrites
        taken.unreadable += Counter(blobs=len(blobs.unreadable))
        for walk in elsewhere:
            walk(taken)
        return taken

    record = KeyRecord(store)
    known = record.read()
    outcome = Rekeyed(keys.newest.id, keys.in_use(known) is keys.newest)
    if not (check or outcome.in_use):
        if not force:
            _check_keys(keys, known)
            _check_readable(take_pass(rewrites=False))
        record.switch_to(keys.newest, keys.digest_key(known))
        outcome.in_use = True
    rewrites = not check and bool(keys.earlier)
    if rewrites:
        # Also after an earlier command's switch, which may have been a moment ago.
        store.pause(keyring.FRESH_S + _IN_FLIGHT_S)
    polls = _unfinished_polls(session, _POLLS_AWAITED_S * rewrites) if keys.earlier else 0
    rewritten: Counter[str] = Counter()
    for passes_left in reversed(range(_MOST_PASSES)):
        last = take_pass(rewrites=rewrites and passes_left > 0)
        rewritten += last.rewritten
        if not (last.earlier and last.rewrites):
            break
    outcome.rewritten, outcome.unreadable = dict(rewritten), dict(last.unreadable)
    outcome.left = dict(last.earlier + Counter({"large polls": polls}))
    outcome.runs_with_links = sorted({link.run for link in last.links if _is_open(session, link)})
    outcome.can_drop_earlier_keys = outcome.in_use and not (outcome.left or outcome.runs_with_links)
    return outcome


def _check_keys(keys: Keyring, known: FleetKeys) -> None:
    """A mistyped key would lock every process out, or give digests that match none of the stored ones."""
    if keys.in_use(known) is None:
        raise _refusal(
            f"The fleet's secret key is {known.in_use}, which this command does not have.",
            "Set WORKFILE_EARLIER_SECRET_KEY to it.",
        )
    if known.coming not in (None, keys.newest.id):
        raise _refusal(
            f"A process was started with the new key {known.coming}, and this command has {keys.newest.id}.",
            "Give it the same WORKFILE_SECRET_KEY as the fleet.",
        )
    if known.digest_key_of(keys.newest) not in (None, keys.digest_key(known)):
        raise _refusal(
            "A process was started with this new key and another earlier one.",
            "Give it the same WORKFILE_EARLIER_SECRET_KEY as this command.",
        )


def _check_readable(looked: Pass) -> None:
    if looked.unreadable:
        raise _refusal(
            f"None of this command's keys opens some stored values ({counted(looked.unreadable)}).",
            "Set WORKFILE_EARLIER_SECRET_KEY to the key that they were stored with.",
        )


def _refusal(cause: str, advice: str) -> WorkfileError:
    message = f"{cause} Nothing was changed. {advice} If that key is lost, add --force."
    return WorkfileError("deployment.secret_key", message)


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} in {noun}" for noun, count in counts.items())


def _unfinished_polls(session: Session, for_s: float) -> int:
    """Wait for the large polls that are being taken in now, and return how many still are."""
    store, stop_at, left = session.store, time.monotonic() + for_s, 0
    for stage in resealing.STAGES_OF_A_POLL:
        polls = resealing.large_polls(store, stage)
        while polls and time.monotonic() < stop_at:
            store.pause(0.2)
            polls &= resealing.large_polls(store, stage)
        left += len(polls)
    return left


def _is_open(session: Session, link: LinkRef) -> bool:
    try:
        return isinstance(links.look(session.runtime, link), links.Open)
    except WorkfileError as refusal:
        if refusal.code not in ("deployment.secret_key", "unsupported.format"):
            raise
        return True
