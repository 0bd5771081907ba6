"""`schedule`, as trigger entries."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Final

from workfile_celery.errors import WorkfileError
from workfile_celery.expressions.languages.serverless.lifecycle import is_lifecycle
from workfile_celery.formats import cron_days
from workfile_celery.formats.diagnostics import REFERENCE, RESOLUTION, quote
from workfile_celery.formats.serverless import filters
from workfile_celery.formats.serverless.building import NULL, TRUE, all_of, any_of, apply, helper
from workfile_celery.formats.serverless.filters import Filter, Strategy
from workfile_celery.formats.serverless.task_scope import TaskScope
from workfile_celery.formats.tree import ListNode, MapNode, Node, to_value
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Const, Expr, MakeList, MakeMap, Name
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.values import Value, identity
from workfile_celery.plan.workflow import Batch, TriggerEntry

# The binding that names the first task of a run.
START: Final = "(start)"
_LONGEST_GATHERING_MS: Final = 7 * 86_400_000
_KINDS: Final = ("cron", "every", "after", "on", "when")


@dataclass
class Schedule:
    place: TaskScope
    tasks: list[str]
    entries: list[TriggerEntry] = field(default_factory=list)
    starts: set[str] = field(default_factory=set)

    def read(self, node: Node) -> None:
        reader = self.place.unit.reader
        for item in node.items if isinstance(node, ListNode) else [node]:
            keys = reader.fields(item, "a schedule", (*_KINDS, "start", "read"))
            if isinstance(item, MapNode) and item.members.keys() <= {"start"}:
                reader.fault(item, "A schedule needs `cron`, `every`, `after`, `on` or `when`.")
            elif "read" in keys and keys.keys().isdisjoint(("on", "when")):
                reader.fault(keys["read"], "`read` says how events are read, so it needs `on`.")
            # The schema's default is `data`, but the specification's own example reads `.[0].data`.
            read = reader.choice(keys.get("read"), "`read`", filters.READS) or "envelope"
            into = self._start(keys.get("start"))
            if cron := reader.text(keys.get("cron"), "`cron`"):
                self._add("cron", "schedule.cron", {"cron": cron}, keys["cron"], into)
                if doubt := cron_days.doubt_about(cron):
                    reader.reporter.add(cron_days.CODE, keys["cron"], *doubt)
            for kind in ("every", "after"):
                if kind in keys:
                    self._interval(kind, keys[kind], into)
            if "on" in keys:
                self._events(filters.read_strategy(self.place, keys["on"]), keys["on"], into, read)
            if "when" in keys and (wanted := self._named_event(keys["when"])):
                self._events(Strategy("any", (wanted,)), keys["when"], into, read)

    def _start(self, node: Node | None) -> dict[str, Expr]:
        name = self.place.unit.reader.text(node, "`start`")
        if node is None or name is None:
            return {}
        if name not in self.tasks:
            message = f"The workflow's `do` has no task {quote(name)}."
            self.place.unit.reporter.add(REFERENCE, node, message, did_you_mean(name, self.tasks))
        self.starts.add(name)
        return {START: Const(name)}

    def _interval(self, kind: str, node: Node, into: dict[str, Expr]) -> None:
        interval = self.place.duration(node)
        if isinstance(interval, Const):
            self._add(
                kind,
                f"schedule.{kind}",
                {"interval": interval.value},
                node,
                into,
                skip_overlap=kind == "after",
            )
        else:
            self.place.unsupported(node, "A schedule's duration cannot be an expression.")

    def _named_event(self, node: Node) -> Filter | None:
        unit = self.place.unit
        name = unit.reader.fields(node, "`when`", ("event",), ("event",)).get("event")
        event = name and unit.reader.map(unit.reusable("events", name), "An event")
        if not event:
            return None
        if "with" in event.members:
            return filters.read_filter(self.place, event)
        # These describe the definition, and are no attributes of its events.
        notes = ("title", "description", "metadata")
        return Filter(event, {key: value for key, value in event.members.items() if key not in notes})

    def _events(self, strategy: Strategy, at: Node, into: dict[str, Expr], read: str) -> None:
        if strategy.until is not None:
            help = "Start on the first event, and gather the others with a `listen` task."
            self.place.unsupported(at, "A schedule cannot have `until`.", help)
        elif not strategy.filters:
            self.place.unsupported(at, "A schedule needs a filter, to say which events start a run.")
        elif nameless := [wanted for wanted in strategy.filters if wanted.type is None]:
            self.place.unsupported(
                nameless[0].at, "A schedule's filter must give its events' `type` in full."
            )
        elif strategy.mode == "all" and len(strategy.filters) > 1:
            self._one_of_each(strategy.filters, at, into, read)
        else:
            for type in dict.fromkeys(wanted.type for wanted in strategy.filters):
                event = self._next_event(type)
                when = any_of(*(self._guard(each, event) for each in strategy.filters if each.type == type))
                self._listen(type, at, into | {"inputs": MakeList((filters.as_read(event, read),))}, when)

    def _one_of_each(self, wanted: tuple[Filter, ...], at: Node, into: dict[str, Expr], read: str) -> None:
        shared = [{k: c for k, c in each.correlations.items() if not c.expect} for each in wanted]
        if any(keys.keys() != shared[0].keys() for keys in shared):
            self.place.unsupported(at, "A schedule's filters must all correlate by the same keys.")
        # Events that have arrived outlive a deployment that leaves this part of the schedule as it is.
        written = [to_value(at), self._name("event"), *([] if read == "envelope" else [read])]
        name = hashlib.sha256(identity(written).encode()).hexdigest()[:32]
        is_quiet = any(is_lifecycle(each.type or "") for each in wanted)
        for part, (each, correlations) in enumerate(zip(wanted, shared, strict=True), 1):
            event = self._next_event(each.type)
            keys = {key: filters.extracted(self.place, c, event) for key, c in correlations.items()}
            when = all_of(self._guard(each, event), *(apply("not_equal", v, NULL) for v in keys.values()))
            batch = Batch(
                len(wanted), _LONGEST_GATHERING_MS, MakeMap(keys), name, part, filters.as_read(event, read)
            )
            given = into | {"inputs": Name(self._name("event"))}
            self._listen(each.type, at, given, when, batch=batch, quiet=is_quiet)

    def _next_event(self, type: str | None) -> Expr:
        return helper("envelope", payload=Name(self._name("event")), name=Const(type), number=NULL)

    def _listen(self, type: str | None, at: Node, into: dict[str, Expr], when: Expr, **more: Any) -> None:
        more.setdefault("quiet", is_lifecycle(type or ""))
        self._add(
            "event", "event.received", {"name": type}, at, into, when=None if when == TRUE else when, **more
        )

    def _guard(self, wanted: Filter, event: Expr) -> Expr:
        place, tests = self.place, list[Expr]()
        for correlation in wanted.correlations.values():
            value = filters.extracted(place, correlation, event)
            if correlation.expect:
                tests.append(filters.is_expected(value, place.value(correlation.expect)))
        return all_of(filters.matches(place, wanted, event), *tests)

    def _name(self, kind: str) -> str:
        earlier = sum(entry.name.partition("_")[0] == kind for entry in self.entries)
        return f"{kind}_{earlier + 1}" if earlier else kind

    def _add(
        self,
        kind: str,
        trigger: str,
        config: dict[str, Value],
        at: Node,
        into: dict[str, Expr],
        **more: Any,
    ) -> None:
        unit = self.place.unit
        connector_name, _, short_name = trigger.partition(".")
        try:
            connector = unit.catalog.connector(connector_name)
            if connector is None or short_name not in connector.triggers:
                raise WorkfileError(
                    RESOLUTION, f"This needs the trigger `{trigger}`, which the project lacks."
                )
            for _, objection in unit.catalog.check_literals(trigger, config):
                unit.reader.fault(at, objection)
        except WorkfileError as error:
            unit.reporter.add(RESOLUTION, at, error.message)
            return
        manifest = connector.triggers[short_name]
        payload = types.JSON if kind == "event" else manifest.payload
        arguments = MakeMap({name: Const(value) for name, value in config.items()})
        projection = MakeMap(into) if into else None
        self.entries.append(
            TriggerEntry(self._name(kind), manifest, arguments, payload, into=projection, **more)
        )
