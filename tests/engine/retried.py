"""A retry in the engine's in-memory world."""

import itertools
import re

from msgspec.structs import replace

from tests.support.world import MAIN, World, compile_plan, program_of
from workfile_celery.engine.retrying.judging import judge
from workfile_celery.engine.retrying.past import Past
from workfile_celery.engine.retrying.rehearsal import rehearse
from workfile_celery.plan import canonical

_UNDOABLE = r"\1: {shop.write: {what: \1}, undo: [back: {shop.write: {what: undo \1}}]}"
_numbers = itertools.count(2)


def plan(text, files=None):
    """`$a` is a step that writes "a" and has an undo; `%a` is one without."""

    def expand(source):
        return re.sub(r"%(\w+)", r"\1: {shop.write: {what: \1}}", re.sub(r"\$(\w+)", _UNDOABLE, source))

    return compile_plan(expand(text), {name: expand(source) for name, source in (files or {}).items()})


def first(text, inputs=None, files=None, **scripts):
    return World(plan(text, files), scripts).start(inputs)


class Retry(World):
    """It is forced: `repeats` is what the operator would have been asked about."""

    def __init__(self, before, starts=(), inputs=None, against=None, automatic=True, **scripts):
        super().__init__(against or before.plan, scripts)
        self.id = f"retry-number-{next(_numbers)}"
        self.now_ms, self.events, self.automatic = before.now_ms + 1000, list(before.events), automatic
        self.known = getattr(before, "known", {}) | before.runs
        self.plans |= before.plans
        was = before.main.state.created
        given = was.inputs | (inputs or {})
        created = replace(
            was, run=self.id, retry_of=was.run, inputs=given, digest=canonical.digest(self.plan)
        )
        self.judgement = judge(self._past(getattr(before, "id", MAIN)), starts, self._past)
        self.rehearsal = rehearse(
            created, self.judgement, lambda run: program_of(self.plan, run.callee), self.now_ms
        )
        self.repeats = {repeat.path: repeat.cause for repeat in self.judgement.repeats}
        self.repeats |= dict.fromkeys(self.rehearsal.changed, "changed")
        self._create(created)
        self.main.inbox.insert(1, self.judgement.recalled())
        self.settle()

    def _past(self, run):
        turns = self.known[run].turns
        return Past(self.program_of(turns[0].input), turns, self.program_of)

    @property
    def main(self):
        return self.runs[self.id]

    @property
    def attempted(self):
        return [path for _, path, _ in self.attempts]

    def resolve(self, path, how, value=None):
        return super().resolve(path, how, value, self.id)
