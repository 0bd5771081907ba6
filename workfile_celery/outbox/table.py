"""What the outbox needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final, Literal, TypeAlias

from workfile_celery.errors import WorkfileError

# A `delayed` row is tried again by every sweep, and a `refused` one waits for an operator.
State: TypeAlias = Literal["new", "delayed", "refused"]

LONGEST_NAME: Final = 200
TABLE_NAME: Final = "workfile_outbox"
PAGE: Final = 50


@dataclass(frozen=True)
class Row:
    """The columns of the table. The `id` of a start is also that of its run.

    The rows of one transaction share a `batch`. `name` is the workflow's or the event's, for display.
    `code` and `message` say why the row is delayed or refused.
    """

    id: str
    batch: str
    format: int
    kind: str
    name: str
    created_at: datetime
    data: bytes = field(repr=False)
    sealed: bytes = field(repr=False)
    state: State = "new"
    code: str = ""
    message: str = ""
    # The primary key, which the database counts up.
    position: int | None = None


class Table(ABC):
    """The outbox of one database. Each query commits by itself, and returns rows by their position.

    A row is changed through its primary key alone: in MySQL, any wider statement would wait for the rows
    of transactions that are still open.
    """

    # It tells the databases of a process apart, also in the log, and holds no password.
    name: str
    # What an operator does to see its rows.
    how_to_list: str

    @abstractmethod
    def ready(self, limit: int) -> list[Row]:
        """Return the first rows that are new, leaving out each batch that has a delayed row."""

    @abstractmethod
    def rows(self, state: State | None, after: int, limit: int) -> list[Row]:
        """Return the first rows past a position, of this state or of any."""

    @abstractmethod
    def find(self, id: str) -> Row | None: ...

    @abstractmethod
    def update(self, row: Row, state: State, code: str, message: str) -> None: ...

    @abstractmethod
    def reseal(self, row: Row, sealed: bytes) -> None:
        """Give the row the same call, encrypted with another key."""

    @abstractmethod
    def delete(self, row: Row) -> None: ...

    @abstractmethod
    def apart(self, work: Callable[["Table"], int]) -> int:
        """Do the work from a thread of the outbox's own, on a connection that is closed afterwards."""

    @abstractmethod
    def is_settled(self) -> bool:
        """Return whether the rows that the caller sees count as committed, though a test may undo them."""

    def wait(self, future: "futures.Future[Any]", timeout_s: float) -> None:
        """Wait until the future is done or the time is up, in the way that suits this table's caller."""
        futures.wait([future], timeout_s)

    def unsent(self, state: State | None = None) -> Iterator[Row]:
        """Yield every row, or those in one state."""
        after = 0
        while page := self.rows(state, after, PAGE):
            yield from page
            after = page[-1].position or 0

    def retry(self, id: str) -> None:
        """Make a refused row new again."""
        self.update(self._troubled(id), "new", "", "")

    def discard(self, id: str) -> None:
        """Delete a refused or delayed row, which is then never sent."""
        self.delete(self._troubled(id))

    def _troubled(self, id: str) -> Row:
        row = self.find(id)
        if row is None or row.state == "new":
            raise WorkfileError(
                "outbox.not_found", f"The outbox of {self.name} has no refused or delayed row {id}."
            )
        return row
