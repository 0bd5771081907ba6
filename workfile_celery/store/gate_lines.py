"""The order in which a gate serves priorities, by the rules of include/gate_lines.lua."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workfile_celery.plan.workflow import TOP_PRIORITY


def stride_of(priority: int) -> int:
    """Return the distance between two turns of the priority."""
    return 1 << (TOP_PRIORITY - priority)


@dataclass(frozen=True)
class Rank:
    """The runs of one priority in a line. `runs` are the first of them, and `turn_in` is a distance."""

    turn_in: int
    count: int
    runs: Sequence[str]


def first_in_order(ranks: Mapping[int, Rank], most: int) -> list[str]:
    """Return the first runs in the order of their turns, if no other run joins."""
    turns = [
        zip(itertools.count(rank.turn_in, stride_of(priority)), itertools.repeat(-priority), rank.runs)
        for priority, rank in ranks.items()
    ]
    return [run for _, _, run in itertools.islice(heapq.merge(*turns), most)]


def count_ahead(ranks: Mapping[int, Rank], priority: int, position: int) -> int:
    """Return how many runs go before the one at this position among those of its priority."""
    turn_in = ranks[priority].turn_in + position * stride_of(priority)
    # The higher priority wins a tie.
    return sum(
        max(0, min(rank.count, (turn_in - (other <= priority) - rank.turn_in) // stride_of(other) + 1))
        for other, rank in ranks.items()
    )
