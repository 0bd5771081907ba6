"""The `notify` actions as plan nodes."""

from collections.abc import Mapping
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.formats.connections import select_connection
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Apply, Const, Expr, MakeMap, Member, Name
from workfile_celery.plan.manifest import ActionManifest, Catalog, RetryPolicy

_RESULT: Final = ("id", "status", "sent_at", "suppression_reason")


class Actions:
    """Raises `NoConnection` if the deployment has no single connection for `notify`."""

    def __init__(self, catalog: Catalog) -> None:
        connector = catalog.connector("notify")
        if connector is None:
            raise WorkfileError("unsupported.feature", "The notify connector is not installed.")
        self._manifests = connector.actions
        self._connection, _ = select_connection(catalog, "notify", None, ())
        self.pinned: dict[str, ActionManifest] = {}

    def send(self, arguments: Mapping[str, Expr]) -> nodes.Action:
        """After a lost worker, the stored notification settles all but a send that was on its way."""
        found = Name("stored")
        status = Member(found, "status")
        doubt = nodes.Fail(
            id="in_doubt",
            when=Apply("equal", (status, Const("sending"))),
            code=Const("action.unknown"),
            message=Const("The notification was on its way to the channel."),
        )
        reconcile = nodes.Reconcile(
            (self.call("stored", "status", {}), doubt),
            done=Apply("not", (Apply("in", (status, Const([None, "queued", "failed"]))),)),
            value=MakeMap({name: Member(found, name) for name in _RESULT}),
        )
        return self.call("send", "send", arguments, reconcile=reconcile)

    def call(
        self,
        id: str,
        action: str,
        arguments: Mapping[str, Expr],
        *,
        when: Expr | None = None,
        reconcile: nodes.Reconcile | None = None,
    ) -> nodes.Action:
        manifest = self._manifests[action]
        self.pinned[manifest.name] = manifest
        return nodes.Action(
            id=id,
            when=when,
            action=manifest.name,
            arguments=MakeMap(dict(arguments)),
            connection=self._connection,
            retry=manifest.retry or RetryPolicy(),
            reconcile=reconcile,
        )
