"""`manage.py workfile_outbox`: see, send and repair the rows that have not been sent."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections

from workfile_celery.django.table import DjangoTable, aliases
from workfile_celery.errors import WorkfileError
from workfile_celery.outbox import sweep
from workfile_celery.outbox.table import TABLE_NAME


class Command(BaseCommand):
    help = (
        "List the outbox's unsent rows, send them now (sweep), send refused ones again (retry), or delete "
        "them (discard). Listing exits with 1 if a row is refused."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "action", nargs="?", default="list", choices=["list", "sweep", "retry", "discard"]
        )
        parser.add_argument("ids", nargs="*", metavar="ID", help="The rows to retry or discard.")
        parser.add_argument("--all", action="store_true", help="Retry or discard every refused row.")

    def handle(self, *_: Any, action: str, ids: list[str], **options: Any) -> None:
        if (action in ("retry", "discard")) != (bool(ids) != options["all"]) or (ids and options["all"]):
            raise CommandError("retry and discard take either ids or --all, and list and sweep take neither.")
        tables = [
            DjangoTable(alias)
            for alias in aliases()
            if TABLE_NAME in connections[alias].introspection.table_names()
        ]
        if not tables:
            raise CommandError(f"No database has the table {TABLE_NAME}. Run migrate.")
        try:
            if action in ("retry", "discard"):
                self._repair(tables, action, ids)
            if action in ("sweep", "retry"):
                self.stdout.write(f"Rows sent: {sweep()}.")
        except WorkfileError as refusal:
            raise CommandError(f"[{refusal.code}] {refusal.message}") from None
        if action != "discard":
            self._list(tables)

    def _repair(self, tables: list[DjangoTable], action: str, ids: list[str]) -> None:
        homes = {id: next((table for table in tables if table.find(id)), tables[0]) for id in ids}
        homes = homes or {row.id: table for table in tables for row in table.unsent("refused")}
        for id, table in homes.items():
            if action == "retry":
                table.retry(id)
            else:
                table.discard(id)
                self.stdout.write(f"Discarded {id}.")

    def _list(self, tables: list[DjangoTable]) -> None:
        states = list[str]()
        for table in tables:
            for row in table.unsent():
                states.append(row.state)
                when = row.created_at.isoformat(timespec="seconds")
                self.stdout.write(f"{row.id}  {table.name}  {when}  {row.state}  {row.kind} {row.name}")
                if row.code:
                    self.stdout.write(f"  {row.code}: {row.message}")
        if not states:
            self.stdout.write("The outbox is empty.")
        if refused := states.count("refused"):
            raise CommandError(f"Refused rows: {refused}. Retry each once its cause is gone, or discard it.")
