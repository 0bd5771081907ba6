"""Values whose bytes are in the blob store.

In a record, one is the mark `blob <size> <plain blob or -> <the blob of each file in it>`. Its secrets are
in an encrypted blob of their own, which the record's sealed values name, and which goes when the run ends.
"""

import logging
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

import msgspec

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.typed import Numeral, Typed
from workfile_celery.plan.unloaded import Assembled, Unloaded
from workfile_celery.plan.values import WITHHELD, Secret, Value
from workfile_celery.store import marks
from workfile_celery.store.blobs import notes, pins
from workfile_celery.store.blobs.content import UNCONFIGURED, Blobs
from workfile_celery.store.blobs.folder import UNREACHABLE
from workfile_celery.store.blobs.moving import with_large_parts

_BYTES_KEPT: Final = 16 * 1024 * 1024
_QUIET_S: Final = 60.0
_NAME: Final = notes.KEY.pattern.encode()
_FILE: Final = re.compile(rb"\x01file (%b) " % _NAME)
_BLOB: Final = re.compile(rb'\x01blob ([0-9]+) ([^"]*)"')
_SECRETS: Final = re.compile(rb'\x01secrets (%b)"' % _NAME)
_log: Final = logging.getLogger("workfile.store")


class Reference(NamedTuple):
    """Where a value is. It `has_secrets` even if their blob is not known, and they are then withheld."""

    size: int
    plain: str | None
    files: tuple[str, ...] = ()
    has_secrets: bool = False
    secrets: str | None = None


class BlobValue(Unloaded):
    __slots__ = ("_values", "reference")
    tag: Final = "blob"

    def __init__(self, values: "LargeValues", reference: Reference) -> None:
        super().__init__(reference.size)
        self._values, self.reference = values, reference

    @property
    def may_hold_secrets(self) -> bool:
        return self.reference.has_secrets

    def load(self) -> Value:
        """Return the value. The process holds only the latest, however many runs it has in memory."""
        return self._values.recent(self.reference)

    def fetch(self) -> Value:
        return self._values.read(self.reference)

    def stored(self) -> str:
        return " ".join([str(self.size), self.reference.plain or "-", *self.reference.files])

    def with_secrets(self, name: str | None) -> "BlobValue":
        return BlobValue(self._values, self.reference._replace(has_secrets=True, secrets=name))


class LargeValues:
    """`threshold` is the size of JSON above which a value leaves its record."""

    def __init__(self, blobs: Blobs, threshold: int) -> None:
        self.blobs, self.threshold = blobs, threshold
        self._quiet_until = 0.0
        self._lock = threading.Lock()
        self._recent: OrderedDict[Reference, Value] = OrderedDict()
        self._recent_bytes = 0

    def complain(self, failure: WorkfileError) -> None:
        """Say now and then that values could not be stored."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_S
            _log.warning("Large values stay in Redis for now. %s", failure.message)
            self.blobs.report(failure.message)

    def restore(self, stored: str) -> BlobValue:
        size, plain, *files = stored.split()
        return BlobValue(self, Reference(int(size), None if plain == "-" else plain, tuple(files)))

    def read(self, reference: Reference) -> Value:
        secrets = marks.decode(self.blobs.get(reference.secrets)) if reference.secrets else None

        def secret(place: str) -> Value:
            return WITHHELD if secrets is None else Secret(secrets[int(place)])

        if reference.plain is None:
            return secret("0")
        return marks.decode(self.blobs.get(reference.plain), {**marks.TYPES, "secret": secret})

    def recent(self, reference: Reference) -> Value:
        """As `read`, but a loop does not fetch the same value on each pass."""
        with self._lock:
            if reference in self._recent:
                self._recent.move_to_end(reference)
                return self._recent[reference]
        value = self.read(reference)
        with self._lock:
            if reference not in self._recent:
                self._recent[reference] = value
                self._recent_bytes += reference.size
            while self._recent_bytes > _BYTES_KEPT and len(self._recent) > 1:
                self._recent_bytes -= self._recent.popitem(last=False)[0].size
        return value


class _NotLoaded(Exception):
    pass


class Move:
    """Moves the large values of one record. While the blob store is away they stay, so that nothing waits."""

    def __init__(self, values: LargeValues) -> None:
        self.bytes = 0
        # By the name of each blob that was written or reused, the pin that its first holder takes away.
        self.pins: dict[str, str] = {}
        self._values = values
        self._has_failed = False

    def of(self, value: Value) -> Value:
        opened = value.parts if type(value) is Assembled else value
        return with_large_parts(opened, self._values.threshold, self._move)

    def _move(self, value: Value) -> Value:
        if self._has_failed:
            return value
        try:
            moved = BlobValue(self._values, self._store(value))
        except _NotLoaded:
            return value
        except WorkfileError as failure:
            if failure.code not in (UNREACHABLE, UNCONFIGURED):
                raise
            self._has_failed = True
            self._values.complain(failure)
            return value
        self.bytes += moved.size
        return moved

    def _store(self, value: Value) -> Reference:
        secrets: list[Value] = []

        def mark(part: object) -> msgspec.Raw:
            if isinstance(part, Typed | Numeral):
                return marks.marked(part.tag, part.stored())
            if not isinstance(part, Secret):
                raise _NotLoaded
            secrets.append(part.value)
            return marks.marked("secret", str(len(secrets) - 1))

        plain = msgspec.json.encode(value, enc_hook=mark)
        hidden = msgspec.json.encode(secrets, enc_hook=mark) if secrets else b""
        return Reference(
            len(plain) + len(hidden),
            None if type(value) is Secret else self._put(plain, sensitive=False),
            tuple(dict.fromkeys(_files_in(plain, hidden))),
            bool(hidden),
            self._put(hidden, sensitive=True) if hidden else None,
        )

    def _put(self, content: bytes, *, sensitive: bool) -> str:
        name, pin = pins.put(self._values.blobs, content, sensitive=sensitive)
        self.pins[name] = pin
        return name


def _files_in(data: bytes, hidden: bytes) -> Iterator[str]:
    """Yield a note's word for each file. A sensitive one goes with its run's secrets."""
    yield from (name.decode() for name in _FILE.findall(data))
    yield from ("~" + name.decode() for name in _FILE.findall(hidden))


def note_for(data: bytes, hidden: bytes, pins: dict[str, str]) -> bytes:
    """Return the note of the blobs that a record, or the JSON of its sealed values, refers to."""

    def words() -> Iterator[str]:
        yield from _files_in(data, hidden)
        for _, names in _BLOB.findall(data):
            yield from (pinned(name) for name in names.decode().split() if name != "-")
        for name in _SECRETS.findall(hidden):
            yield "~" + pinned(name.decode())

    def pinned(name: str) -> str:
        return f"{name}:{pins[name]}" if name in pins else name

    return notes.note_of(words())


@contextmanager
def unless_unreadable() -> Iterator[None]:
    """The block ends quietly where it needs a blob that this process cannot read."""
    try:
        yield
    except WorkfileError as refusal:
        if not refusal.code.startswith("blob."):
            raise


def bytes_outside(data: bytes) -> int:
    """Return the size of the values that a record has in the blob store."""
    return sum(int(size) for size, _ in _BLOB.findall(data)) if marks.MARK in data else 0
