import re

import pytest

from tests.support.world import CATALOG, World, compile_plan

_STARTING = ("entry", "payload", "dry_run", "limits")
_UNDOABLE = r"\1: {shop.write: {what: \1}, undo: [back: {shop.write: {what: undo \1}}]}"


def _expanded(text):
    return re.sub(r"\$(?!ref\b)(\w+)", _UNDOABLE, text)


@pytest.fixture
def play():
    """Start a run. Keywords that are not options are scripts. Every world is audited when the test ends.

    In the text, `$a` is short for a step `a` that writes "a", and whose undo writes "undo a".
    """
    worlds = []

    def play(text, inputs=None, files=None, catalog=CATALOG, scripts=None, **more):
        starting = {name: more.pop(name) for name in _STARTING if name in more}
        files = {name: _expanded(source) for name, source in (files or {}).items()}
        plan = compile_plan(_expanded(text), files, catalog)
        worlds.append(World(plan, (scripts or {}) | more))
        return worlds[-1].start(inputs, **starting)

    yield play
    for world in worlds:
        world.audit()
