"""Random edits of a random workflow, each of which leaves it valid."""

import json
import random
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.engine.workflows import Writer, optional
from tests.support.catalog import compile_text
from tests.support.world import CATALOG

_SPANS = ["0s", "2s", "30s", "1h"]


class _Reviser(Writer):
    """Writes each step from a seed of its own, so that one can change while the others stay.

    `changes` says, by a step's name, that it is `removed` or `rewritten`, or that a new one is `inserted`
    before it. It may also have all values `retyped`, all steps `unguarded`, or all lists `rotated`.
    Later expressions are written for the bindings that they then have.
    """

    def __init__(self, seed, changes):
        super().__init__(random.Random(seed))
        self.seed, self.changes, self.prefix, self.names = seed, changes, "s", []

    def name(self):
        self.count += 1
        return f"{self.prefix}{chr(96 + self.count % 26 + 1)}"

    def steps(self, place, most=3):
        names = []
        # Small workflows compile quickly, and an edit is then likely to be near the run.
        for _ in range(self.rng.randint(2, 4) if most > 3 else self.rng.randint(1, 2)):
            name = self.name()
            change = self.changes.get(name)
            names += [f"{name}0"] * (change == "inserted") + [name] * (change != "removed")
        if "rotated" in self.changes:
            names = names[1:] + names[:1]
        written, bound = [], {}
        for name in names:
            outer = self.rng, self.prefix, self.count
            self.rng = random.Random(f"{self.seed} {name} {self.changes.get(name) == 'rewritten'}")
            self.prefix, self.count = name, 0
            self.count += 40 * (len(name) > 3)
            body, kind = self.step(place, name)
            is_ending = "wf.stop" in body or "wf.fail" in body
            if self.chance(0.95 if is_ending else 0.2) and (is_ending or "unguarded" not in self.changes):
                body["when"], kind = self.expr(place, "bool"), kind and optional(kind)
            self.rng, self.prefix, self.count = outer
            self.names.append(name)
            written.append({name: body})
            if kind:
                bound[name], place = kind, place.bind(**{name: kind})
        return written, bound, place

    def compute(self, place, name):
        body, kind = super().compute(place, name)
        if "retyped" in self.changes and "wf.value" in body:
            names = dict(zip(kind, [*kind][1:] + [*kind][:1], strict=True))
            return {"wf.value": {names[n]: v for n, v in body["wf.value"].items()}}, {
                names[n]: k for n, k in kind.items()
            }
        return body, kind

    def action(self, place, name):
        body, kind = super().action(place, name)
        if "retyped" in self.changes and kind == "int" and "catch" not in body:
            return {"shop.greet": {"name": "ada"}}, "string"
        return body, kind

    def read(self, place, wanted):
        # What is there to read must not shift the choices that follow.
        outer, self.rng = self.rng, random.Random(self.rng.random())
        count = self.count
        try:
            return super().read(place, wanted)
        finally:
            self.rng, self.count = outer, count

    def handler(self, place, **names):
        inner = place.inner(**names)
        return self.steps(inner) if len(self.prefix) < 4 and self.chance(0.4) else ([], {}, inner)

    def call(self, place, name):
        total = "{{ inputs.n + " + str(self.rng.randrange(9)) + " }}"
        steps = [{"nap": {"wf.wait": {"for": "2s"}}}, {"pay": {"shop.write": {"what": "PAY"}}}]
        declared = {"n": {"type": "int", "required": True}}
        file = f"{name.upper()}.yaml"
        self.files[file] = json.dumps({"inputs": declared, "steps": steps, "outputs": {"total": total}})
        body = {"wf.call": f"./{file}", "with": {"n": self.value(place, "int")}}
        return self.caught(place, body, {"total": "int"}, None)

    def write(self, place, name):
        body, kind = super().write(place, name)
        # In capitals, so that a rename leaves the write as it is.
        if "shop.write" in body:
            return body | {"shop.write": {"what": name.upper()}}, kind
        return body | {"idempotency_key": f"'{name.upper()}'"}, kind


@dataclass
class Version:
    plan: object
    renames: dict = field(default_factory=dict)
    edits: list = field(default_factory=list)


def versions(seed, rng, count):
    """Return a workflow's first version, and `count` edits of it."""
    original = _Reviser(seed, {})
    text = original.workflow()
    found = [Version(_compiled(text, original.files))]
    while len(found) <= count:
        changes = {}
        if rng.random() < 0.5:
            changes[rng.choice(original.names)] = rng.choice(["inserted", "inserted", "removed", "rewritten"])
        changes |= {change: True for change in ("retyped", "unguarded", "rotated") if rng.random() < 0.2}
        writer = _Reviser(seed, changes)
        editor = _Editor(json.loads(writer.workflow()), rng)
        made = [editor.edit() for _ in range(rng.randint(0 if changes else 1, 3))]
        if plan := _compiled(json.dumps(editor.document), writer.files):
            found.append(Version(plan, editor.renames, [*changes.items(), *made]))
    return found


def _compiled(text, files):
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files.items():
            Path(folder, name).write_text(source)
        return compile_text(text, CATALOG, Path(folder, "flow.yaml")).plan


def _lists(part):
    """Every step list in a part of a document."""
    is_list = isinstance(part, list) and part and all(isinstance(s, dict) and len(s) == 1 for s in part)
    if is_list and all(re.fullmatch(r"s[a-z0-9]+", name) for step in part for name in step):
        yield part
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _lists(inner)


class _Editor:
    """The edits that people make by hand. Not all leave the workflow valid."""

    def __init__(self, document, rng):
        self.document, self.rng, self.renames = document, rng, {}

    def edit(self):
        edits = [self.rename, self.rename, self.reorder, self.new_input, self.policy, self.states]
        edits += [self.every_step] * 6
        edit = self.rng.choice(edits)
        if any(_lists(self.document)):
            return edit.__name__, edit()
        return None

    def _steps(self):
        return [
            (name, body) for steps in _lists(self.document) for step in steps for name, body in step.items()
        ]

    def _replace(self, old, new):
        self.document = json.loads(re.sub(rf"\b{old}\b", new, json.dumps(self.document)))

    def rename(self):
        names = [name for name, _ in self._steps() if name not in self.renames.values()]
        chosen = self.rng.sample(names, min(len(names), self.rng.choice([1, 3, 100])))
        chosen += [name for name in ("left", "one", "two") if self.rng.random() < 0.3 and self._has(name)]
        for name in chosen:
            new = f"s{name}9"
            self._replace(name, new)
            if self.rng.random() < 0.97:
                self.renames[name] = new
        return chosen

    def _has(self, name):
        return f'"{name}"' in json.dumps(self.document)

    def reorder(self):
        lists = list(_lists(self.document))
        source, target = self.rng.choice(lists), self.rng.choice(lists)
        step = source.pop(self.rng.randrange(len(source)))
        (target if self.rng.random() < 0.3 else source).insert(self.rng.randint(0, 3), step)
        return list(step)

    def new_input(self):
        self.document["inputs"] = self.document["inputs"] | {"more": {"type": "int", "default": 4}}
        self.document["outputs"]["more"] = "{{ inputs.more + 1 }}"

    def policy(self):
        self.document["recovery"] = self.rng.choice(["compensate", "hold", "none"])

    def states(self):
        for state in self.document.get("states", {}).values():
            if "after" in state:
                state["after"]["for"] = self.rng.choice(_SPANS)
                if self.rng.random() < 0.5 and not state.pop("on", None):
                    trigger = {"event.received": {"name": "ping", "schema": "Ping"}}
                    state["on"] = {"got": trigger | {key: state["after"][key] for key in ("goto", "into")}}

    def every_step(self):
        """Change one thing in most of the steps that have it, so that the run's position is among them."""
        changes = [_times, _match, _arguments, _undo, _guard, _policies, _more_parts, _value]
        change = self.rng.choice(changes)
        for name, body in self._steps():
            if self.rng.random() < 0.7:
                change(name, body, self.rng)
        return change.__name__


def _times(name, body, rng):
    if "wf.wait" in body:
        body["wf.wait"] = {"for": rng.choice(_SPANS)}
    elif body.keys() & {"wf.wait_for", "wf.for_each", "wf.parallel", "wf.repeat", "wf.call"}:
        body["timeout"] = rng.choice(_SPANS)
        body |= {"every": rng.choice(_SPANS)} if "wf.repeat" in body else {}
    elif "retry" in body:
        body["retry"] = {"attempts": rng.randint(1, 4), "backoff": "fixed", "initial": "9s", "max": "9s"}


def _match(name, body, rng):
    if "wf.wait_for" in body and not body.pop("match", None):
        body["match"] = {"n": rng.randrange(3)}


def _arguments(name, body, rng):
    if "shop.charge" in body:
        body |= {"shop.charge": {"amount": 77}, "idempotency_key": f"'{name.upper()}+'"}
    elif "shop.write" in body:
        body["shop.write"] = {"what": body["shop.write"]["what"] + "+"}
    elif "shop.add" in body:
        body["shop.add"]["by"] = 2


def _undo(name, body, rng):
    if body.keys() & {"shop.write", "shop.charge"} and not body.pop("undo", None):
        body["undo"] = [{f"{name}8": {"shop.greet": {"name": f"{{{{ lower({name}.id ?? '') }}}}"}}}]


def _guard(name, body, rng):
    """Tighten a step's type, and count on that. Or add a guard that rules out a null, and count on that."""
    if "shop.add" in body and rng.random() < 0.5:
        body |= {"when": "inputs.maybe != null", "shop.add": {"n": "{{ inputs.maybe + 1 }}"}}
    elif not body.keys() & {"wf.stop", "wf.fail"}:
        body.pop("when", None)


def _policies(name, body, rng):
    options = {
        "wf.for_each": [
            ("retain", "all"),
            ("retain", "none"),
            ("concurrency", 2),
            ("on_iteration_fail", "fail"),
        ],
        "wf.parallel": [("mode", "all"), ("on_branch_fail", "fail"), ("recovery", "none")],
        "wf.repeat": [("max", 1), ("max", 4), ("retain", "all")],
        "shop.write": [("on_unknown", "hold"), ("on_unknown", "fail"), ("catch", None), ("on_fail", None)],
    }
    for kind in options.keys() & body.keys():
        key, value = rng.choice(options[kind])
        body.pop(key, None)
        body |= {} if value is None else {key: value}


def _more_parts(name, body, rng):
    steps = [{f"{name}7": {"shop.add": {"n": 1}}}]
    if "wf.parallel" in body:
        body["wf.parallel"][rng.choice(["aaa", "zzz"])] = steps
    elif "wf.choose" in body:
        body["wf.choose"].insert(0, {"when": "inputs.flag", "steps": steps})
    elif "catch" in body:
        body["catch"].insert(0, {"code": "shop.refused", "steps": steps})


def _value(name, body, rng):
    if "wf.value" in body:
        body["wf.value"] |= {"a_int": 3, "more": "new"}
