"""Values that records share come back exactly as they were, from any place in a journal."""

import random

import pytest

from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.decisions import Projected, StepEnded
from workfile_celery.engine.inputs import AttemptSucceeded
from workfile_celery.engine.state import State
from workfile_celery.plan.typed import DecimalText
from workfile_celery.plan.values import WITHHELD, Secret
from workfile_celery.runtime.shedding import Shedder
from workfile_celery.store import edits, records
from workfile_celery.store.carried import Carried
from workfile_celery.store.codec import Codec, seal_of
from workfile_celery.store.records import RawRecord, StoredCommit, StoredTurn

CODEC = Codec("k" * 32)
LOOK_ALIKES = [1, 1.0, True, 0, False, 0.0, "1", DecimalText("1"), None, "", [], {}]


class Journal:
    def __init__(self):
        self.raws, self.sealed, self.reads = [], {}, 0
        self.writer = Carried(self.read)

    def add(self, value, path="loop[0].all"):
        commit = StoredCommit((StoredTurn(0, False, (StepEnded(path, value=value),)),))
        packed = records.encode(self.writer.share_commit(commit), CODEC)
        self.raws.append(RawRecord(len(self.raws) + 1, 0, True, packed.data, None))
        self.sealed[seal_of(packed.data)] = packed.sealed
        self.writer.numbered(len(self.raws))

    def read(self, number):
        self.reads += 1
        return records.decode(self.raws[number - 1], CODEC, self.sealed)

    def values(self, after=0):
        reader = Carried(self.read)
        for raw in self.raws[after:]:
            yield reader.restore(raw.number, self.read(raw.number)).turns[0].decisions[0].value

    def size(self):
        return sum(len(raw.data) for raw in self.raws) + sum(map(len, self.sealed.values()))


def exactly(value):
    if type(value) is dict:
        return "map", [(name, exactly(member)) for name, member in value.items()]
    if type(value) is list:
        return [exactly(item) for item in value]
    return ("secret", exactly(value.value)) if type(value) is Secret else (type(value), repr(value))


def some_value(rng, depth=0):
    roll = rng.random()
    if depth > 2 or roll < 0.3:
        return rng.choice(LOOK_ALIKES)
    if roll < 0.55:
        return "".join(rng.choices('ab"é😀', k=rng.choice([3, 200, 900])))
    items = [some_value(rng, depth + 1) for _ in range(rng.choice([1, 4, 40] if depth < 2 else [2]))]
    if roll < 0.62:
        return Secret(items)
    return items if roll < 0.8 else {f"k{rng.randrange(99)}": item for item in items}


def changed(rng, value):
    if type(value) is Secret:
        return Secret(changed(rng, value.value))
    if type(value) not in (str, list, dict) or not value:
        return some_value(rng, 1)
    at, cut = rng.randrange(len(value) + 1), rng.choice([0, 0, 1, 5])
    if type(value) is str:
        return value[:at] + rng.choice(["", "a", "new"]) + value[at + cut :]
    items = list(value.items()) if type(value) is dict else list(enumerate(value))
    roll = rng.random()
    if roll < 0.5:
        name, member = items[at - 1]
        items[at - 1] = name, changed(rng, member)
    elif roll < 0.9:
        items[at : at + cut] = [(f"k{rng.randrange(999)}", some_value(rng, 2))]
    else:
        rng.shuffle(items)
    return dict(items) if type(value) is dict else [member for _, member in items]


@pytest.mark.parametrize("seed", range(12))
def test_every_value_comes_back_with_its_types_and_order_wherever_a_reader_begins(seed):
    rng, journal, written = random.Random(seed), Journal(), []
    value = {"a": some_value(rng), "b": [some_value(rng, 1) for _ in range(40)], "c": "text " * 200}
    for _ in range(40):
        value = changed(rng, changed(rng, value))
        journal.add(value)
        written.append(exactly(value))
    assert any(journal.read(raw.number).shares for raw in journal.raws)
    for after in (0, 17, 39):
        assert list(map(exactly, journal.values(after))) == written[after:]


def item(n):
    return f"{random.Random(n).getrandbits(400):0100x}"


GROWTHS = {
    "appended": ([], lambda so_far, n: [*so_far, item(n)]),
    "prepended": ([], lambda so_far, n: [{"id": item(n)}, *so_far]),
    "sorted": ([], lambda so_far, n: sorted([*so_far, item(n)[:50], item(n)[50:]])),
    "map": ({}, lambda so_far, n: dict(sorted({**so_far, item(n)[:9]: item(n)}.items()))),
    "groups": ({}, lambda so_far, n: {**so_far, f"g{n % 50}": [*so_far.get(f"g{n % 50}", []), item(n)]}),
    "text": ("", lambda so_far, n: so_far + item(n)),
    "text at both ends": ("", lambda so_far, n: item(n)[:50] + so_far + item(n)[50:]),
    "nested": ({"n": 0, "in": [[]]}, lambda so_far, n: {"n": n, "in": [[*so_far["in"][0], item(n)]]}),
    "secret items": ([], lambda so_far, n: [*so_far, {"n": item(n), "pin": Secret(item(-n)[:8])}]),
    "secret list": (Secret([]), lambda so_far, n: Secret([*so_far.value, item(n)])),
    "secret text": (Secret(""), lambda so_far, n: Secret(so_far.value + item(n))),
}


@pytest.mark.parametrize("kind", GROWTHS)
def test_a_value_that_gains_a_little_each_pass_takes_linear_space(kind):
    (value, grow), journal = GROWTHS[kind], Journal()
    for n in range(400):
        journal.add(value := grow(value, n), f"loop[{n}].all")
    # Whole copies would take 20,000 bytes a pass.
    assert journal.size() < 400 * 1200
    assert exactly(next(journal.values(399))) == exactly(value)


def test_a_reader_follows_no_more_references_than_the_value_is_worth():
    journal, value = Journal(), ["x" * 1000, 0]
    for n in range(600):
        journal.add(value := [value[0], n])
    journal.reads = 0
    assert next(journal.values(599)) == value
    assert journal.reads < 100


def test_a_secret_that_grows_is_withheld_without_its_key_and_is_in_no_record():
    journal = Journal()
    for count in (10, 11):
        journal.add(Secret([item(n) for n in range(count)]))
    assert journal.read(2).shares
    assert not any(item(n).encode() in raw.data for n in range(11) for raw in journal.raws)
    journal.sealed = {}
    assert list(journal.values()) == [WITHHELD, WITHHELD]


def test_the_size_of_an_edit_does_not_tell_how_much_of_a_guess_at_a_secret_is_right():
    known, pin = item(1) * 10, "8351"
    guesses = ("0000", "8000", "8300", "8350")
    sizes = {edits.weigh(edits.edit_of(Secret(known + guess), Secret(known + pin))) for guess in guesses}
    assert len(sizes) == 1


def test_a_result_refers_only_to_records_before_its_claim():
    journal, rows = Journal(), [item(n) for n in range(20)]
    journal.add(rows)
    result = AttemptSucceeded("step", 1, rows)
    assert journal.writer.share_result(result, before=1) is result
    assert journal.writer.share_result(result, before=2).share.recipe == ["from", 1, 0, [], None]


def test_shedding_a_state_changes_no_entry_that_it_was_made_from():
    body, state = item(1) * 4000, State()
    commit = StoredCommit((StoredTurn(0, False, (entry := Projected({"body": body}),)),))
    shedder = Shedder(lambda number: commit)
    shedder.carried.restore(1, commit)
    apply_decision(state, entry)
    shedder.sweep(state, ())
    state.projected["body"].unload()
    assert (type(entry.bindings["body"]), state.projected["body"].load()) == (str, body)
