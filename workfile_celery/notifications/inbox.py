"""Each user's delivered in-app notifications."""

from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.notifications.log import Log, Page, position_at, subject_id
from workfile_celery.notifications.model import Notification
from workfile_celery.store.store import Store

_MARKED_AT_ONCE: Final = 200


class Inbox:
    """No call shows or changes another user's notification."""

    def __init__(self, store: Store, log: Log, user_id: str) -> None:
        self._store = store
        self._log = log
        self._user_id = user_id
        self._subject = subject_id(user_id)

    def feed(self, limit: int, cursor: str | None = None, *, is_read: bool | None = None) -> Page:
        index = self._store.keys("notify_unread" if is_read is False else "notify_inbox", self._subject)
        return self._log.read_index(
            index, limit, cursor, lambda item: is_read in (None, item.read_ms is not None)
        )

    def unread_count(self) -> int:
        return int(self._store.command("ZCARD", self._store.keys("notify_unread", self._subject)))

    def get(self, id: str) -> Notification:
        item = self._log.get(id)
        if (
            item is None
            or (item.channel, item.status) != ("in_app", "delivered")
            or str(item.recipient["external_user_id"]) != self._user_id
        ):
            raise WorkfileError("notification.not_found", f"This inbox has no notification {id}.")
        return item

    def mark_read(self, id: str) -> Notification:
        """Reading it again keeps the first time."""
        self._mark([id])
        return self.get(id)

    def mark_all_read(self, before_ms: int | None = None) -> int:
        """Returns how many were unread. What arrives meanwhile stays unread."""
        index = self._store.keys("notify_unread", self._subject)
        newest = self._store.command("ZREVRANGEBYLEX", index, "+", "-", "LIMIT", 0, 1)
        if not newest:
            return 0
        upper = newest[0].decode() if before_ms is None else min(newest[0].decode(), position_at(before_ms))
        lower, marked = "-", 0
        while members := self._store.command(
            "ZRANGEBYLEX", index, lower, f"[{upper}", "LIMIT", 0, _MARKED_AT_ONCE
        ):
            marked += self._mark([member.decode().partition("|")[2] for member in members])
            lower = f"({members[-1].decode()}"
        return marked

    def _mark(self, ids: list[str]) -> int:
        return int(self._store.script("read_notifications", inbox=self._subject, ids=ids))
