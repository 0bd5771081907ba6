"""The text of tests, to cases. Every fault is reported at its place, as a workflow's are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final, get_args

from msgspec import UNSET

from workfile_celery.engine.inputs import Event
from workfile_celery.formats.diagnostics import REFERENCE, TYPE, Reporter, quote
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, descend, text_of, to_value
from workfile_celery.formats.workfile.reader import Reader
from workfile_celery.plan import nodes, times
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import JSON, Type
from workfile_celery.plan.values import Value
from workfile_celery.runtime.views import RUN_PATH
from workfile_celery.testing import cases, matching
from workfile_celery.testing.cases import Answer, Case, Expectation, Mock, Moment
from workfile_celery.testing.mocks import sample_mock
from workfile_celery.testing.outline import Outline, Selector
from workfile_celery.testing.typed_data import data_of

FILE_KEYS: Final = ("workflow", "mocks", "tests")
CASE_KEYS: Final = (
    *("name", "inputs", "entry", "payload", "dry_run", "start", "run_id"),
    *("mocks", "timeline", "until", "expect"),
)
# For each key that says what an entry is, the other keys that go with it.
ANSWERS: Final = {
    "returns": ("takes",),
    "fails": ("message", "details", "retryable", "retry_after", "takes"),
    "unknown": ("takes",),
    "hangs": (),
    "queued": (),
}
MOMENTS: Final = {
    "event": ("at", "payload"),
    "link": ("at",),
    "cancel": ("at",),
    "resolve": ("at", "value", "retry", "fail"),
    "expect": ("at",),
}
EXPECT_KEYS: Final = ("status", "outputs", "error", "steps", "calls", "elapsed")
ERROR_KEYS: Final = ("step", "code", "message", "details")
_RESOLUTIONS: Final[tuple[cases.Resolution, ...]] = get_args(cases.Resolution)


class CaseReader(Reader):
    answer_kinds: Mapping[str, tuple[str, ...]] = ANSWERS

    def __init__(self, reporter: Reporter, outline: Outline) -> None:
        super().__init__(reporter)
        self._outline = outline

    def tests(self, file: Mapping[str, Node]) -> list[Case]:
        shared = self._mocks(file.get("mocks"))
        items = self.items(file.get("tests"), "`tests`")
        if items == []:
            self.fault(file["tests"], "`tests` is empty, so nothing would be tested.")
        found: dict[str, Case] = {}
        for item in items or []:
            case = self.case(item, shared)
            if case.name and found.setdefault(case.name, case) is not case:
                self.fault(descend(item, ("name",)), f"Another test is named {quote(case.name)}.")
        return list(found.values())

    def case(self, node: Node, shared: tuple[Mock, ...] = ()) -> Case:
        members = self.fields(node, "a test", CASE_KEYS, ("name",), extensions=True)
        start_ms = self._timestamp_ms(members.get("start"))
        mocks = (*self._mocks(members.get("mocks")), *shared)
        timeline = [
            self._moment(item, start_ms) for item in self.items(members.get("timeline"), "`timeline`") or []
        ]
        until_ms = self._offset_ms(members["until"], "`until`", start_ms) if "until" in members else None
        if until_ms is not None and until_ms < max([0, *(moment.at_ms for moment in timeline if moment)]):
            self.fault(members["until"], "`until` is before the start, or before an entry of the timeline.")
        return Case(
            self.string(members.get("name"), "A test's name") or "",
            members.get("name", node),
            start_ms,
            self.text(members.get("run_id"), "`run_id`") or cases.DEFAULT_RUN_ID,
            self.data(members["inputs"]) if "inputs" in members else UNSET,
            self.text(members.get("entry"), "`entry`"),
            self.data(members["payload"]) if "payload" in members else UNSET,
            bool(self.boolean(members.get("dry_run"), "`dry_run`")),
            mocks,
            tuple(filter(None, timeline)),
            until_ms,
            self._expectation(members["expect"]) if "expect" in members else None,
        )

    def data(self, node: Node) -> Value:
        return data_of(node, self.fault, Path(self.reporter.file).parent)

    def _selector(self, key: Scalar) -> Selector | None:
        selector = self._outline.selector(key.text)
        if selector is None:
            message = f"{self._outline.plan.workflow.name} has no step or action {quote(key.text)}."
            self.reporter.add(REFERENCE, key, message, did_you_mean(key.text, self._outline.keys()))
        return selector and self._outline.at_work(selector)

    def _result_types(self, key: Scalar, selector: Selector) -> list[Type]:
        picked = self._outline.picked_by(selector)
        found = [declared for step in picked if (declared := self._outline.result_type(step.node))]
        if not found:
            inner = [s.name for s in self._outline.steps if s.action and f"{key.text}." in s.name]
            message = (
                f"{quote(key.text)} is neither an action nor a call of a workflow, so it makes no calls."
            )
            self.fault(key, message, f"Name a step inside it, such as `{inner[0]}`." if inner else None)
        return found

    def _mocks(self, node: Node | None) -> tuple[Mock, ...]:
        mocks = []
        found = self.map(node, "`mocks`")
        for name, member in found.members.items() if found else ():
            assert found
            key = found.keys[name]
            if (selector := self._selector(key)) and (results := self._result_types(key, selector)):
                items = member.items if isinstance(member, ListNode) else [member]
                if not items:
                    self.fault(member, "A mock needs at least one answer.")
                mocks.append(
                    Mock(name, selector, tuple(self._answer(item, key.text, results) for item in items))
                )
        return tuple(mocks)

    def _one_of(
        self, node: Node, what: str, kinds: Mapping[str, tuple[str, ...]]
    ) -> tuple[str | None, Mapping[str, Node]]:
        given = [kind for kind in kinds if isinstance(node, MapNode) and kind in node.members]
        if len(given) == 1:
            return given[0], self.fields(node, f"{what} with `{given[0]}`", (given[0], *kinds[given[0]]))
        keys = node.members if isinstance(node, MapNode) and not given else ()
        help = next(filter(None, (did_you_mean(key, kinds) for key in keys)), None)
        self.fault(node, f"{what.capitalize()} is a map with exactly one of: {', '.join(kinds)}.", help)
        return None, {}

    def _answer(self, node: Node, key: str, results: list[Type]) -> Answer:
        kind, members = self._one_of(node, "a mock", self.answer_kinds)
        takes_ms = self.duration_ms(members.get("takes"), "`takes`") or 0
        if kind == "returns":
            self._check_result(members[kind], value := self.data(members[kind]), key, results)
            return Answer(cases.Returns(value), takes_ms, members[kind])
        if kind == "fails":
            failure = cases.Fails(
                self.text(members[kind], "The code in `fails`") or "",
                self.string(members.get("message"), "`message`") or "The mock failed.",
                self._details(members["details"]) if "details" in members else None,
                bool(self.boolean(members.get("retryable"), "`retryable`")),
                self.duration_ms(members.get("retry_after"), "`retry_after`"),
            )
            return Answer(failure, takes_ms, node)
        if kind == "unknown":
            cause = self.choice(members[kind], "`unknown`", get_args(cases.Doubt))
            return Answer(cases.Unknown(cause or "lost"), takes_ms, node)
        self._true(members.get(kind or ""), f"`{kind}`")
        return Answer(cases.Hangs(queued=kind == "queued"), takes_ms, node)

    def _details(self, node: Node) -> Value:
        try:
            return conformer(JSON)(self.data(node))
        except Mismatch as mismatch:
            self.fault(node, f"{mismatch.describe('details')}.")
            return None

    def _check_result(self, node: Node, value: Value, key: str, results: list[Type]) -> None:
        """A key can pick steps of several types. Each use is checked again, against the step's own."""
        mismatches = []
        for declared in results:
            try:
                conformer(declared)(value)
                return
            except Mismatch as mismatch:
                mismatches.append(mismatch)
        message = f"{quote(key)} could not return this: {mismatches[0].describe('result').rstrip('.')}"
        help = f"A mock of the right shape is {sample_mock(results[0])}"
        self.reporter.add(TYPE, descend(node, mismatches[0].path), message + "." * (message[-1] != "?"), help)

    def _true(self, node: Node | None, what: str) -> None:
        if node is not None and to_value(node) is not True:
            self.fault(node, f"{what} can only be true.")

    def _timestamp_ms(self, node: Node | None) -> int:
        try:
            return times.epoch_ms(times.parse_timestamp(cases.DEFAULT_START if node is None else _text(node)))
        except ValueError as error:
            assert node
            self.fault(node, f"`start` is not a timestamp: {error}.")
            return 0

    def _offset_ms(self, node: Node, what: str, start_ms: int) -> int:
        text = _text(node)
        try:
            if ":" in text:
                return times.epoch_ms(times.parse_timestamp(text)) - start_ms
            offset_ms = times.to_ms(times.parse_duration(text))
            times.timestamp_at(start_ms + offset_ms)
            return offset_ms
        except (ValueError, OverflowError):
            message = f"{what} must be a time since the start, such as 0s or 3d, or an RFC 3339 timestamp."
            self.fault(node, message)
            return 0

    def _moment(self, node: Node, start_ms: int) -> Moment | None:
        kind, members = self._one_of(node, "an entry of the timeline", MOMENTS)
        if kind is None:
            return None
        if "at" not in members:
            self.fault(node, "An entry of the timeline needs `at`.", "Such as `at: 3d`.")
            return None
        at_ms = self._offset_ms(members["at"], "`at`", start_ms)
        if kind == "event":
            payload = self.data(members["payload"]) if "payload" in members else None
            return Moment(at_ms, Event(self.text(members[kind], "`event`") or "", payload), node)
        if at_ms < 0:
            self.fault(members["at"], "Only an event can come before the start of the run.")
        if kind == "expect":
            return Moment(at_ms, self._expectation(members[kind]), node)
        if kind == "link":
            follow = self.link(members[kind])
            return Moment(at_ms, follow, node) if follow else None
        if kind == "cancel":
            self._true(members[kind], "`cancel`")
            return Moment(at_ms, cases.Cancel(), node)
        resolve = self._resolve(node, members)
        return Moment(at_ms, resolve, node) if resolve else None

    def link(self, node: Node) -> cases.Follow | None:
        if (written := self.text(node, "`link`")) is None:
            return None
        wait, _, name = written.rpartition(".")
        if not wait:
            self.fault(node, "A link is named with its wait.", f"Such as `approval.{name}`.")
            return None
        if (selector := self._selector(Scalar(node.start, node.end, wait, wait))) is None:
            return None
        waits = (step.node for step in self._outline.picked_by(selector))
        known = {link for each in waits if isinstance(each, nodes.WaitFor) for link in each.links}
        if name not in known:
            message = f"{quote(wait)} has no link {quote(name)}."
            self.reporter.add(REFERENCE, node, message, did_you_mean(name, known))
            return None
        return cases.Follow(selector, name)

    def _resolve(self, node: Node, members: Mapping[str, Node]) -> cases.Resolve | None:
        hows = [how for how in _RESOLUTIONS if how in members]
        if len(hows) != 1:
            self.fault(node, "`resolve` goes with exactly one of `value`, `retry: true` and `fail: true`.")
            return None
        how, key = hows[0], members["resolve"]
        if how != "value":
            self._true(members[how], f"`{how}`")
        if self.string(key, "`resolve`") is None:
            return None
        assert isinstance(key, Scalar)
        selector = None if key.text == RUN_PATH else self._selector(key)
        return cases.Resolve(selector, how, self.data(members[how]) if how == "value" else None)

    def _expectation(self, node: Node) -> Expectation:
        members = self.fields(node, "`expect`", EXPECT_KEYS)
        self.choice(members.get("status"), "`status`", cases.STATUSES)
        if "error" in members:
            self.fields(members["error"], "`error`", ERROR_KEYS)
        steps, calls = [], []
        for key, member in self.entries(members.get("steps"), "`steps`"):
            wanted = {"outcome": member}
            if isinstance(member, MapNode):
                wanted = dict(self.fields(member, "a step's expectation", ("outcome", "value")))
            self.choice(wanted.get("outcome"), "A step's outcome", cases.STEP_OUTCOMES)
            if selector := self._selector(key):
                steps.append((selector, member))
        for key, member in self.entries(members.get("calls"), "`calls`"):
            is_count = isinstance(member, Scalar) and type(member.value) is int and member.value >= 0
            if not (is_count or isinstance(member, ListNode)):
                self.fault(member, "Expected calls are a count, or a list with the arguments of each call.")
            if (selector := self._selector(key)) and self._result_types(key, selector):
                calls.append((selector, member))
        for where, problem in matching.faults_of(node):
            self.fault(where, problem)
        elapsed_ms = self.duration_ms(members.get("elapsed"), "`elapsed`")
        return Expectation(node, members, tuple(steps), tuple(calls), elapsed_ms)


def _text(node: Node) -> str:
    return text_of(node) or ""
