"""Moving unfinished runs to another version."""

from typing import Any

from fastapi import Response
from pydantic import Field

from workfile_celery.client import bulk
from workfile_celery.client.fleet_operations import FleetOperations
from workfile_celery.client.migrating import Migration, MigrationRequest, Move
from workfile_celery.server.access import Operator, ServerSession, visible_run
from workfile_celery.server.api.bulk import Selection
from workfile_celery.server.api.routing import Body, RunId, keyed_router, reply

router = keyed_router("runs")


class MigrateOptions(Body):
    to: int | None = Field(None, description="A version's number. By default, the active one.")
    rename: dict[str, str] = Field({}, description="From each renamed step's old name to its new one.")
    inputs: dict[str, Any] = Field({}, description="For the inputs that the version adds.")

    def request(self) -> MigrationRequest:
        return MigrationRequest(self.to, self.rename, self.inputs)


class Migrate(MigrateOptions):
    preview: bool = Field(False, description="Give the verdict, even a refusal, and move nothing.")


class MigrateMany(Selection, MigrateOptions):
    pass


@router.post("/runs/{run}/migrate", response_model=Move)
def migrate_run(key: Operator, session: ServerSession, run: RunId, body: Migrate) -> Response:
    """Move the run to another version in place, if what has happened fits that version."""
    operations = FleetOperations(session, starts_fleet=False, by=key.by)
    [move] = operations.migrate([visible_run(session, key, run)], body.request(), not body.preview)
    return reply(move if body.preview else move.accepted())


@router.post("/bulk/migrate", response_model=Migration)
def migrate_runs(key: Operator, session: ServerSession, body: MigrateMany) -> Response:
    """Move the unfinished runs of a selection, and group them by verdict."""
    operations = FleetOperations(session, starts_fleet=False, by=key.by)
    moves = operations.migrate(bulk.to_migrate(operations, body.selector(key)), body.request(), body.apply)
    return reply(Migration.of(moves, applied=body.apply))
