"""The calls of `Client` that an outbox makes later, and how a fleet checks them and carries them out."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias
from uuid import UUID

from workfile_celery.client import arguments, events, runs
from workfile_celery.client.fleet_operations import FleetOperations
from workfile_celery.client.naming import listed_name
from workfile_celery.client.session import Session
from workfile_celery.engine.inputs import Event
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import Value
from workfile_celery.runtime import starting
from workfile_celery.runtime.starting import Request
from workfile_celery.store import outbox
from workfile_celery.store.events import as_indexed
from workfile_triggers.admission import Admission, Incoming


@dataclass(frozen=True)
class Start:
    workflow: str
    inputs: Value = field(repr=False)
    idempotency_key: str | None = None
    dry_run: bool = False

    def request(self, row: str | None = None) -> Request:
        """Return the request for a run that has the row's id."""
        return Request(
            self.inputs, dry_run=self.dry_run, idempotency_key=self.idempotency_key, run=row, outbox_row=row
        )


@dataclass(frozen=True)
class Trigger:
    workflow: str
    payload: Value = field(repr=False)
    id: str | None = None
    entry: str | None = None


@dataclass(frozen=True)
class Emit:
    event: str
    payload: Value = field(repr=False)
    id: str | None = None
    run: str | None = None


Call: TypeAlias = Start | Trigger | Emit
Key: TypeAlias = str | UUID | None


def start(workflow: str, inputs: Any, idempotency_key: Key, dry_run: bool) -> Start:
    key = arguments.idempotency_key(idempotency_key)
    return Start(
        arguments.text(workflow, "workflow"),
        arguments.plain_inputs(inputs),
        key,
        arguments.flag(dry_run, "dry_run"),
    )


def trigger(workflow: str, payload: Any, id: Key, entry: str | None) -> Trigger:
    given = arguments.plain(payload, "payload", "invocation.trigger")
    return Trigger(
        arguments.text(workflow, "workflow"), given, arguments.event_id(id), arguments.key(entry, "entry")
    )


def emit(event: str, payload: Any, id: Key, run: Key) -> Emit:
    if not (name := arguments.text(event, "event")).strip():
        raise WorkfileError("event.invalid", "An event needs a name.")
    return Emit(
        name,
        arguments.plain(payload, "payload", "event.invalid"),
        arguments.key(id, "id"),
        arguments.key(run, "run"),
    )


class Fleet:
    """Carries out each row once, however often and however late it is sent."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def check(self, call: Call) -> None:
        """Raise the refusal that the call would meet now for its name or its values. Nothing is stored."""
        session = self.session
        runtime = session.runtime
        match call:
            case Start():
                name = listed_name(session, call.workflow)
                digest, request, limits = runs.as_deployed(session, name, call.request())
                runtime.programs.check_equipped(digest)
                program = runtime.programs.program(digest, None if limits == Limits() else limits, None)
                starting.check_request(program, request, limits, runtime.clock.now_ms())
            case Trigger():
                admission = Admission(runtime.store, runtime.programs)
                admission.check(listed_name(session, call.workflow), call.entry, call.payload)
            case Emit():
                # Packing refuses a sensitive part where there is no key to seal it with.
                runtime.store.codec.pack(as_indexed(runtime.store, Event(call.event, call.payload))[0])

    def send(self, row: str, call: Call) -> None:
        """Carry out the call, unless that has been done for this row."""
        if outbox.was_sent(self.session.store, row):
            return
        try:
            self._carry_out(row, call)
        except WorkfileError as refusal:
            # Another sender may have been quicker, and the run that it reached may have ended since.
            if refusal.code == "redis.unreachable" or not outbox.was_sent(self.session.store, row):
                raise

    def forget(self, row: str) -> None:
        """Call it once the row is deleted."""
        outbox.forget(self.session.store, row)

    def _carry_out(self, row: str, call: Call) -> None:
        session = self.session
        match call:
            case Start():
                FleetOperations(session).start(call.workflow, call.request(row))
            case Trigger():
                event = Incoming(call.payload, call.id, outbox_row=row)
                FleetOperations(session).trigger(call.workflow, call.entry, event)
            case Emit():
                events.emit(session, call.event, call.payload, id=call.id, run=call.run, outbox_row=row)
                session.need_fleet()
