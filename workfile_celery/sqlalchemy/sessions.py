"""Writing a row in a session's transaction, and noticing its commit."""

import uuid
from dataclasses import dataclass, field
from typing import Final

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from workfile_celery.client.deferred import Call
from workfile_celery.outbox import process
from workfile_celery.outbox.relay import Relay
from workfile_celery.sqlalchemy.table import SqlTable

_KEY: Final = "workfile_outbox"


@dataclass
class _Written:
    """What a session's present transaction has written to."""

    batch: str = field(default_factory=lambda: uuid.uuid4().hex)
    tables: dict[str, SqlTable] = field(default_factory=dict)
    has_committed: bool = False


def write(session: Session, definition: sa.Table, call: Call) -> str:
    """Insert the call's row, and return its id."""
    bind, sender = session.get_bind(clause=definition), process.sender()
    # A session's commit does not end a transaction that it has joined, and only the engine can tell.
    table = SqlTable(definition, bind.engine if isinstance(sender, Relay) else bind)
    if _KEY not in session.info:
        session.info[_KEY] = _Written()
        event.listen(session, "after_commit", _note_commit)
        event.listen(session, "after_transaction_end", _send)
    written: _Written = session.info[_KEY]
    row = sender.checked_row(call, written.batch, table)
    columns = {name: value for name, value in vars(row).items() if name != "position"}
    # `session.execute` would flush objects that the caller has yet to give the run's id.
    session.connection(bind_arguments={"bind": bind}).execute(definition.insert().values(columns))
    written.tables[table.name] = table
    if isinstance(sender, Relay):
        process.register(table)
    return row.id


def _note_commit(session: Session) -> None:
    if not session.in_nested_transaction():
        session.info[_KEY].has_committed = True


def _send(session: Session, transaction: SessionTransaction) -> None:
    """Only by now has the session given back its connection, which may be the pool's only one."""
    if transaction.parent is not None:
        return
    written, session.info[_KEY] = session.info[_KEY], _Written()
    if written.has_committed:
        for table in written.tables.values():
            process.sender().after_commit(table)
