"""Checking the archive: that this process reaches it, and that ended runs get there."""

from collections.abc import Iterator
from typing import Final

from workfile_celery.archive import archive_of
from workfile_celery.client.session import Session
from workfile_celery.doctor.redis_checks import Finding
from workfile_celery.errors import WorkfileError
from workfile_celery.store import archived, moving

_CHECK: Final = "archive"
_LONGEST_SILENCE_MS: Final = 60_000
_START_ONE: Final = "Give a beat WORKFILE_ARCHIVE_URL, or run: workfile mover"


def check_archive(session: Session) -> Iterator[Finding]:
    movers = moving.movers(session.store)
    waiting = f" Ended runs that wait in Redis: {movers.waiting:,}." if movers else ""
    try:
        if (archive := archive_of(session.store)) is None:
            yield Finding(
                _CHECK, "ok", "There is no archive, so ended runs stay in Redis for their retention."
            )
            return
        archive.runs([], with_endings=False)
    except WorkfileError as refusal:
        if not archived.is_trouble(refusal):
            raise
        is_down = refusal.code == "archive.unreachable"
        meanwhile = (
            "Runs go on, and those that end stay in Redis until the archive is back." if is_down else None
        )
        yield Finding(_CHECK, "fault", refusal.message + waiting * is_down, meanwhile)
        return
    answers = f"The archive at {archive.database.address} answers"
    is_tried = movers and movers.tried_age_ms is not None and movers.tried_age_ms < _LONGEST_SILENCE_MS
    if movers and movers.problem and is_tried:
        yield Finding(_CHECK, "fault", f"{answers} here, but a mover reports: {movers.problem}{waiting}")
    elif is_tried or session.is_embedded:
        yield Finding(_CHECK, "ok", f"{answers}.{waiting}")
    elif movers and movers.tried_age_ms is not None:
        silence = f"no mover has reported for {movers.tried_age_ms // 1000:,} s"
        yield Finding(_CHECK, "fault", f"{answers}, but {silence}.{waiting}", _START_ONE)
    else:
        # A beat's mover first reports a few seconds after its start.
        yield Finding(_CHECK, "warning", f"{answers}, but no mover has used it yet.", _START_ONE)
