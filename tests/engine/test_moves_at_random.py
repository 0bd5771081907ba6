"""A random workflow, edit and moment. A failure names its seed; `MOVE_SEEDS=2000 pytest ...` tries more."""

import os
import random
import re
from collections import Counter, defaultdict

import pytest

from tests.engine.edits import versions
from tests.engine.simulation import _Adversary, _inputs, type_faults
from tests.engine.workflows import TOKEN
from tests.support import journals
from tests.support.world import World
from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.moving.target import names_in
from workfile_celery.engine.retrying.judging import judge
from workfile_celery.engine.retrying.past import Past
from workfile_celery.plan import canonical
from workfile_celery.plan.limits import Limits

_SEEDS = int(os.environ.get("MOVE_SEEDS", 100))
_RUNS = 8


class _Mover(_Adversary):
    """Moves runs back and forth between the versions, amid the other troubles."""

    def __init__(self, world, rng, known):
        super().__init__(world, rng)
        self.versions = {canonical.digest(version.plan): version for version in known}
        self.eagerness = rng.choice([0.05, 0.2, 0.6])
        self.verdicts = Counter()

    def _moves(self):
        moves = list(super()._moves())
        yield from moves
        for name, driven in self.world.runs.items():
            if moves and not driven.state.ended and self.verdicts.total() < 20:
                yield self.eagerness, lambda name=name: self._move(name)

    def _move(self, run):
        now = self.versions[self.world.runs[run].state.created.digest]
        to = self.rng.choice([version for version in self.versions.values() if version is not now] or [now])
        known = {name for workflow in canonical.workflows(to.plan) for name in names_in(workflow.body)}
        pairs = ((now.renames.get(n, n), to.renames.get(n, n)) for n in sorted({*now.renames, *to.renames}))
        renames = {old: new for old, new in pairs if old != new and new in known}
        self.verdicts[self.world.move(to.plan, run, renames=renames).outcome] += 1

    def _meddle(self, driven):
        super()._meddle(driven)
        # Unlike other inputs, a move cannot come twice.
        if driven.inbox and isinstance(driven.inbox[-1], inputs.Moved):
            driven.inbox.pop()


def simulate(seed):
    rng = random.Random(seed)
    known = versions(seed, rng, 3)
    for _ in range(_RUNS):
        world = World(rng.choice(known).plan)
        world.automatic = False
        world.start(_inputs(rng), dry_run=rng.random() < 0.05, limits=Limits(run_steps=200))
        mover = _Mover(world, rng, known)
        mover.run()
        yield world, mover.verdicts


def check(world):
    world.audit()
    for run, driven in world.runs.items():
        assert driven.state.ended, f"stuck while {driven.state.status}"
        assert TOKEN not in journals.shown(driven.turns)
        assert not type_faults(driven)
        _check_writes(world, run, driven)

    def past(run):
        turns = world.runs[run].turns
        return Past(world.program_of(turns[0].input), turns, world.program_of)

    # A retry can make sense of it.
    judge(past("main"), (), past)


def _check_writes(world, run, driven):
    """A write is made by one step alone, and again only under the rules that hold without a move."""
    reasons = {(d.path, d.attempt): d.reason for d in driven.decided(decisions.AttemptScheduled)}
    harmless = {
        (turn.input.path, turn.input.attempt)
        for turn in driven.turns
        if isinstance(turn.input, inputs.AttemptFailed | inputs.AttemptWithdrawn)
    }
    made = defaultdict(list)
    for (owner, path, number), attempt in world.attempts.items():
        if owner == run and attempt.claimed and attempt.dispatch.action.effect == "write":
            name = attempt.arguments.get("what", attempt.arguments.get("request_id")).rstrip("+")
            made[name, *re.findall(r"\[\d+\]", path)].append((path, number, attempt.arguments))
    for attempts in made.values():
        assert len({path for path, _, _ in attempts}) == 1, attempts
        doubtful = None
        for path, number, arguments in attempts:
            if doubtful:
                since = {reasons[path, each] for each in range(doubtful[0] + 1, number + 1)}
                assert arguments.get("request_id") == doubtful[1].get("request_id")
                if since & {"operator", "reconciled"}:
                    doubtful = None
                else:
                    assert arguments == doubtful[1]
                    assert "request_id" in arguments or "accepted" in since
            doubtful = doubtful if (path, number) in harmless else (number, arguments)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, _SEEDS), marks=pytest.mark.slow)], ids=str)
def test_every_move_that_is_accepted_ends_with_no_type_fault_and_no_repeated_write_and_replays(seeds):
    verdicts = Counter()
    for seed in seeds:
        try:
            for world, met in simulate(seed):
                check(world)
                verdicts += met
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    # A check that refused everything would be sound too.
    assert verdicts["moved"] > verdicts["refused"] > 0
