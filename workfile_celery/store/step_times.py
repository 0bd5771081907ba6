"""How long a run's steps took, by step and outcome, in a form small enough to keep beside an archived run."""

import functools
import re
from collections.abc import Iterable
from typing import Final, TypeAlias

import msgspec

from workfile_celery.engine import decisions
from workfile_celery.store.abbreviations import expand
from workfile_celery.store.codec import Codec
from workfile_celery.store.records import RawRecord, StoredCommit

# By folded path and outcome, the milliseconds that each occurrence took.
StepTimes: TypeAlias = dict[str, dict[str, list[int]]]

_INDEX: Final = re.compile(r"\[[0-9]+\]")
_decoder: Final = msgspec.json.Decoder(StepTimes)


@functools.lru_cache(4096)
def folded(path: str) -> str:
    """Return the path that all iterations of a step share, such as `each[*].pay`. `--step` takes it."""
    return _INDEX.sub("[*]", path)


def read(journal: Iterable[RawRecord], codec: Codec) -> StepTimes:
    """Return the times of the steps that have ended. One whose result a retry reused was not run."""
    found: StepTimes = {}
    started: dict[str, int] = {}
    reused: set[str] = set()
    for raw in filter(lambda record: record.is_commit, journal):
        # Lazily, since no value is needed, and a large one would come from the blob store.
        commit: StoredCommit = codec.unpack(expand(raw.data), StoredCommit, lazy=True)
        for turn in commit.turns:
            for decision in turn.decisions:
                if type(decision) is decisions.StepStarted or type(decision) is decisions.StepFailing:
                    started.setdefault(decision.path, turn.at_ms)
                elif type(decision) is decisions.Reused and decision.path == decision.slot:
                    reused.add(decision.path)
                elif type(decision) is decisions.StepEnded:
                    took_ms = turn.at_ms - started.pop(decision.path, turn.at_ms)
                    if decision.path and decision.path not in reused:
                        outcomes = found.setdefault(folded(decision.path), {})
                        outcomes.setdefault(decision.outcome, []).append(max(took_ms, 0))
    return found


def pack(journal: Iterable[RawRecord], codec: Codec) -> bytes:
    return msgspec.json.encode(read(journal, codec))


def unpack(data: bytes) -> StepTimes:
    return _decoder.decode(data)
