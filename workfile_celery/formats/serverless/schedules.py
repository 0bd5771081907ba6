"""`schedule`, as trigger entries."""

from dataclasses import dataclass, field
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.expressions.checked import did_you_mean
from workfile_celery.formats.diagnostics import REFERENCE, RESOLUTION, quote
from workfile_celery.formats.serverless import filters
from workfile_celery.formats.serverless.building import NULL, TRUE, all_of, any_of, apply, helper
from workfile_celery.formats.serverless.filters import Filter, Strategy
from workfile_celery.formats.serverless.place import Place
from workfile_celery.formats.tree import ListNode, MapNode, Node
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Const, Expr, MakeList, MakeMap, Name
from workfile_celery.plan.values import Value
from workfile_celery.plan.workflow import TriggerEntry

# The binding that names the first task of a run.
START: Final = "(start)"
_KINDS: Final = ("cron", "every", "after", "on", "when")


@dataclass
class Schedule:
    place: Place
    tasks: list[str]
    entries: list[TriggerEntry] = field(default_factory=list)
    starts: set[str] = field(default_factory=set)

    def read(self, node: Node) -> None:
        reader = self.place.unit.reader
        for item in node.items if isinstance(node, ListNode) else [node]:
            keys = reader.fields(item, "a schedule", (*_KINDS, "start"))
            if isinstance(item, MapNode) and item.members.keys() <= {"start"}:
                reader.fault(item, "A schedule needs `cron`, `every`, `after`, `on` or `when`.")
            into = self._start(keys.get("start"))
            if cron := reader.text(keys.get("cron"), "`cron`"):
                self._add("cron", "schedule.cron", {"cron": cron}, keys["cron"], into)
            for kind in ("every", "after"):
                if kind in keys:
                    self._interval(kind, keys[kind], into)
            if "on" in keys:
                self._events(filters.read_strategy(self.place, keys["on"]), keys["on"], into)
            if "when" in keys and (wanted := self._named_event(keys["when"])):
                self._events(Strategy("any", (wanted,)), keys["when"], into)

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
            self._add(kind, f"schedule.{kind}", {"interval": interval.value}, node, into)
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

    def _events(self, strategy: Strategy, at: Node, into: dict[str, Expr]) -> None:
        if strategy.until is not None or (strategy.mode == "all" and len(strategy.filters) != 1):
            help = "Start on the first event, and wait for the others with a `listen` task."
            self.place.unsupported(
                at, "A schedule starts a run for one event, and cannot gather several.", help
            )
            return
        by_type: dict[str, list[Filter]] = {}
        for wanted in strategy.filters:
            if wanted.type is None:
                self.place.unsupported(wanted.at, "A schedule's filter must give its events' `type` in full.")
            else:
                by_type.setdefault(wanted.type, []).append(wanted)
        for type, alternatives in by_type.items():
            name = self._name("event")
            event = helper("envelope", payload=Name(name), name=Const(type), number=NULL)
            when = any_of(*(self._guard(wanted, event) for wanted in alternatives))
            given = into | {"inputs": MakeList((event,))}
            self._add("event", "event.received", {"name": type}, at, given, None if when == TRUE else when)

    def _guard(self, wanted: Filter, event: Expr) -> Expr:
        place, tests = self.place, list[Expr]()
        for correlation in wanted.correlations.values():
            value = filters.extracted(place, correlation, event)
            if correlation.expect:
                tests.append(apply("equal", value, place.value(correlation.expect)))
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
        when: Expr | None = None,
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
            TriggerEntry(self._name(kind), manifest, arguments, payload, when=when, into=projection)
        )
