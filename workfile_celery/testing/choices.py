"""The mocks that a test in Python gives, which may be functions, and the actions that it makes real."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workfile_celery.formats.diagnostics import REFERENCE, Reporter, quote
from workfile_celery.formats.tree import MapNode, Node, Scalar, from_value, to_value
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value
from workfile_celery.sdk.plain import to_plain
from workfile_celery.testing.cases import Answer, Calls, Mock, Real
from workfile_celery.testing.mocks import Mocks
from workfile_celery.testing.outline import Outline, Selector
from workfile_celery.testing.reading import ANSWERS, CaseReader
from workfile_celery.testing.reports import told
from workfile_celery.testing.subject import Subject

_FUNCTION = "$function"


@dataclass(frozen=True)
class Choices:
    """A key in `real` may also be `CONNECTOR.*`. With `workflow`, they are for that one alone."""

    mocks: Mapping[str, Any] = field(default_factory=dict)
    real: Sequence[str] = ()
    workflow: str | None = None

    @property
    def names(self) -> set[str]:
        return {*self.mocks, *self.real}

    def within(self, outline: Outline) -> "Choices":
        """Return those that name something in the workflow."""
        if self.workflow is not None and not outline.plan.workflow.answers_to(self.workflow):
            return Choices()
        mocks = {key: mock for key, mock in self.mocks.items() if outline.selector(key)}
        return Choices(mocks, [key for key in self.real if _selectors(outline, key)])


class Cast:
    """The choices that stand for a whole test. A workflow's are read when it first runs."""

    def __init__(self) -> None:
        self._choices: list[Choices] = []
        self._mocks: dict[str, tuple[Subject, Mocks]] = {}

    def add(self, choices: Choices) -> None:
        for subject, mocks in self._mocks.values():
            mocks.add(_read(subject, choices))
        self._choices.append(choices)

    def given_to(self, subject: Subject) -> list[Mock]:
        """Return the workflow's mocks, the latest first."""
        return [mock for choices in reversed(self._choices) for mock in _read(subject, choices)]

    def mocks_of(self, subject: Subject) -> Mocks:
        """Return what all the workflow's runs share, so that a list of answers goes on from run to run."""
        if subject.outline.digest not in self._mocks:
            self._mocks[subject.outline.digest] = subject, Mocks(self.given_to(subject))
        return self._mocks[subject.outline.digest][1]


def _read(subject: Subject, choices: Choices) -> tuple[Mock, ...]:
    __tracebackhide__ = True
    reporter = Reporter(subject.plan.workflow.name)
    mocks = ChoiceReader(reporter, subject.outline).chosen(choices.within(subject.outline))
    check_read(reporter, f"In {subject.plan.workflow.name}: ")
    return mocks


def check_read(reporter: Reporter, heading: str = "") -> None:
    __tracebackhide__ = True
    if reporter.faults:
        raise AssertionError(heading + told(reporter.diagnostics()))


def _selectors(outline: Outline, key: str) -> list[Selector]:
    if key.endswith(".*"):
        return [Selector(name, is_action=True) for name in outline.plan.actions if name.startswith(key[:-1])]
    return [outline.at_work(selector)] if (selector := outline.selector(key)) else []


class ChoiceReader(CaseReader):
    answer_kinds = {**ANSWERS, "real": ("takes",)}

    def __init__(self, reporter: Reporter, outline: Outline) -> None:
        super().__init__(reporter, outline)
        self._functions: list[Callable[..., object]] = []

    def chosen(self, choices: Choices) -> tuple[Mock, ...]:
        written = {key: self._as_data(mock) for key, mock in choices.mocks.items()}
        mocks = self._mocks(from_value(to_plain(written)))
        for mock in mocks:
            if mock.is_real:
                self._check_actions(mock.key, mock.selector)
        return *mocks, *(mock for key in choices.real for mock in self._real(key))

    def data(self, node: Node) -> Value:
        # Python has its own decimals, and a float in the place of one is to be refused as it is for real.
        return to_value(node)

    def _as_data(self, mock: Any) -> Value:
        if isinstance(mock, list | tuple):
            return [self._as_data(answer) for answer in mock]
        if not callable(mock):
            return mock
        self._functions.append(mock)
        return {_FUNCTION: len(self._functions) - 1}

    def _answer(self, node: Node, key: str, results: list[Type]) -> Answer:
        if isinstance(node, MapNode) and _FUNCTION in node.members:
            return Answer(Calls(self._functions[to_value(node.members[_FUNCTION])]))
        answer = super()._answer(node, key, results)
        return (
            replace(answer, what=Real()) if isinstance(node, MapNode) and "real" in node.members else answer
        )

    def _real(self, key: str) -> Iterator[Mock]:
        if not (selectors := _selectors(self._outline, key)):
            message = f"{self._outline.plan.workflow.name} has no step or action {quote(key)}."
            self.reporter.add(REFERENCE, _node(key), message, did_you_mean(key, self._outline.keys()))
        for selector in selectors:
            self._check_actions(key, selector)
            yield Mock(key, selector, (Answer(Real()),), is_fallback=True)

    def _check_actions(self, key: str, selector: Selector) -> None:
        if not selector.is_action and not all(step.action for step in self._outline.picked_by(selector)):
            message = f"{quote(key)} is not an action, so it cannot be made real."
            self.fault(_node(key), message, "Name a step inside it, its action, or `CONNECTOR.*`.")


def _node(key: str) -> Scalar:
    return Scalar(0, 0, key, key)
