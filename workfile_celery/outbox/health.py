"""Rows that are not on their way to Redis, for `workfile doctor`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Final

from workfile_celery.doctor.redis_checks import Finding
from workfile_celery.outbox import process
from workfile_celery.outbox.table import PAGE, TABLE_NAME, Row, Table

# Many sweeps will have passed over a row of this age.
_OVERDUE_MINUTES: Final = 5


def check_outboxes() -> list[Finding]:
    """Look at each outbox that the project's code has made. Nothing is sent or changed."""
    findings: list[Finding] = []

    def look_at(table: Table) -> int:
        findings.extend(
            list(_troubles(table))
            or [Finding("outbox", "ok", f"The outbox of {table.name} has no refused or overdue row.")]
        )
        return 0

    for table in list(process.tables.values()):
        try:
            table.apart(look_at)
        except Exception as error:  # Each driver has errors of its own.
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            findings.append(
                Finding("outbox", "fault", f"The outbox of {table.name} cannot be read. {reason}")
            )
    # Django passes over a database that has no table, which is right only if another has one.
    if process.tables and not findings:
        message = f"No database has the table {TABLE_NAME}."
        findings.append(Finding("outbox", "fault", message, "python manage.py migrate"))
    return findings


def _troubles(table: Table) -> Iterator[Finding]:
    due = datetime.now(UTC) - timedelta(minutes=_OVERDUE_MINUTES)
    where, long = f"in the outbox of {table.name}", f"for over {_OVERDUE_MINUTES} minutes"
    if refused := table.rows("refused", 0, PAGE):
        yield Finding("outbox", "fault", f"Refused rows {where}: {_told(refused)}", table.how_to_list)
    delayed = table.rows("delayed", 0, PAGE)
    if overdue := [row for row in delayed if row.created_at < due]:
        yield Finding("outbox", "fault", f"Rows delayed {long} {where}: {_told(overdue)}", table.how_to_list)
    elif delayed:
        yield Finding("outbox", "warning", f"Delayed rows {where}: {_told(delayed)}", table.how_to_list)
    if unswept := [row for row in table.ready(PAGE) if row.created_at < due]:
        fix = "Keep a worker running that loads this project and reaches this database."
        yield Finding("outbox", "fault", f"Rows unsent {long} {where}: {_told(unswept)}", fix)


def _told(rows: list[Row]) -> str:
    first, count = rows[0], f"{len(rows)}" + " or more" * (len(rows) == PAGE)
    why = f" {first.code}: {first.message}" if first.code else ""
    return f"{count}. The first is {first.id}, the {first.kind} of {first.name}.{why}"
