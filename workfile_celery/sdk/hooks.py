"""What a connector runs at a process's start, and around each attempt."""

from collections.abc import Callable
from typing import Any


class Hooks:
    def __init__(self) -> None:
        self._starts: list[Callable[..., Any]] = []
        self._arounds: list[Callable[..., Any]] = []

    def add_start(self, function: Callable[..., Any]) -> None:
        self._starts.append(function)

    def add_around(self, function: Callable[..., Any]) -> None:
        self._arounds.append(function)
