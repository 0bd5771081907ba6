"""What stands in for each action, and for each call of a workflow."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workfile_celery.plan import times, types
from workfile_celery.plan.typed import TIMES, to_python
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value, reveal
from workfile_celery.sdk import ActionError, UnknownOutcome
from workfile_celery.sdk.actions import plain_result
from workfile_celery.testing.cases import Answer, Calls, Fails, Mock, Returns, Unknown
from workfile_celery.testing.files import with_files_described
from workfile_celery.testing.outline import Shape, key_of


def sample_mock(declared: Type) -> str:
    sample = with_files_described(types.placeholder(declared))
    return f"{{returns: {json.dumps(sample, ensure_ascii=False)}}}"


class Mocks:
    """Of those that pick a call, the most specific answers, and of equals the first."""

    def __init__(self, mocks: Sequence[Mock] = ()) -> None:
        self._mocks: list[Mock] = []
        self._used: Counter[int] = Counter()
        self._numbers: defaultdict[Shape, dict[str | None, int]] = defaultdict(dict)
        self.add(mocks)

    def add(self, mocks: Sequence[Mock]) -> None:
        """Put these before their equals."""
        self._mocks = sorted([*mocks, *self._mocks], key=_rank, reverse=True)
        self._numbers.clear()
        for number, mock in enumerate(self._mocks):
            self._numbers[mock.selector.shape].setdefault(mock.selector.key, number)

    def answer(self, path: str, action: str | None, arguments: Value) -> Answer | None:
        found = (numbers.get(key_of(shape, path, action)) for shape, numbers in self._numbers.items())
        number = min((number for number in found if number is not None), default=None)
        if number is None:
            return None
        mock = self._mocks[number]
        answer = mock.answers[min(self._used[id(mock)], len(mock.answers) - 1)]
        self._used[id(mock)] += 1
        if not isinstance(answer.what, Calls):
            return answer
        function, given = answer.what.function, as_python(arguments)
        call = partial(function, **given) if isinstance(given, dict) else partial(function, given)
        return replace(answer, what=called(call, action or path))


def _rank(mock: Mock) -> tuple[bool, tuple[bool, int, bool, int]]:
    return not mock.is_fallback, mock.selector.specificity


def as_python(value: Value) -> Any:
    """Return the value as a test in Python is given it, with its sensitive parts as they are."""
    return to_python(reveal(value), TIMES)


def called(function: Callable[[], object], name: str) -> Returns | Fails | Unknown:
    """Any other exception is a fault of the test, or its assertion, and goes on up."""
    try:
        result = function()
    except ActionError as error:
        retry_after_ms = None if error.retry_after is None else times.to_ms(error.retry_after)
        return Fails(error.code, error.message, error.details, error.retryable, retry_after_ms)
    except UnknownOutcome as doubt:
        return Unknown("error" if doubt.code else "reported")
    return Returns(plain_result(name, result))
