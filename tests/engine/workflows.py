"""Random workflows that are well typed by construction, and read every binding in every legal way.

A type is `int`, `string`, `bool` or `json`, with `?` if nullable, a dictionary for an object, or a `Many`.
"""

import json
from dataclasses import dataclass, replace

ERROR = {"step": "string", "code": "string", "message": "string", "details": "json"}
RECEIPT = {"id": "string"}
INPUTS = {
    "n": {"type": "int", "required": True},
    "maybe": "int",
    "flag": {"type": "bool", "default": False},
    "token": {"type": "string", "required": True, "sensitive": True},
    "pins": {"type": "list[int]", "default": [7, 8], "sensitive": True},
}
_INPUT_TYPES = {"n": "int", "maybe": "int?", "flag": "bool", "token": "string"}
_PING = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
_FALLBACKS = {"int": "0", "string": "'none'", "bool": "false"}
TOKEN = "made-up-token-4417"


@dataclass(frozen=True)
class Many:
    item: object


@dataclass(frozen=True)
class Maybe:
    inner: object


def optional(kind):
    if isinstance(kind, str):
        return kind if kind.endswith("?") or kind == "json" else kind + "?"
    return kind if isinstance(kind, Maybe) else Maybe(kind)


def leaves(path, kind, nullable=False):
    """Each scalar or list that can be read below a binding, as (path, type, is nullable)."""
    if isinstance(kind, Maybe):
        yield from leaves(path, kind.inner, True)
    elif isinstance(kind, dict):
        for name, member in kind.items():
            yield from leaves(f"{path}.{name}", member, nullable)
    elif isinstance(kind, Many):
        yield path, kind, nullable
        yield from leaves(f"{path}[-1]", kind.item, True)
    else:
        yield path, kind.rstrip("?"), nullable or kind.endswith("?")


@dataclass(frozen=True)
class Place:
    names: dict
    depth: int = 0
    reads_only: bool = False

    def bind(self, **names):
        return replace(self, names=self.names | names)

    def inner(self, **names):
        return replace(self.bind(**names), depth=self.depth + 1)


class Writer:
    def __init__(self, rng, files=None, calls=2):
        self.rng, self.calls, self.count = rng, calls, 0
        self.files = {} if files is None else files
        self.stops = False

    def chance(self, p):
        return self.rng.random() < p

    def name(self):
        self.count += 1
        return f"s{self.count}"

    def maybe(self, body, p, **choices):
        body |= {key: self.rng.choice(options) for key, options in choices.items() if self.chance(p)}

    # Expressions.

    def read(self, place, wanted):
        names = list(place.names.items())
        name, kind = self.rng.choice(names[-3:] if self.chance(0.7) else names)
        found = [leaf for leaf in leaves(name, kind) if leaf[1] == wanted or not isinstance(leaf[1], str)]
        if not found:
            return {"int": "inputs.n", "string": "inputs.token", "bool": "inputs.flag"}[wanted]
        path, kind, nullable = self.rng.choice(found)
        if isinstance(kind, Many):
            items, item = f"({path} ?? [])" if nullable else path, f"x{self.name()}"
            each = self.read(Place({item: kind.item}), "int")
            total = f"sum({items}.map({item}, {each} + 1))"
            return {"int": total, "string": f"string({total})", "bool": f"({total} > 2)"}[wanted]
        if nullable and "[" not in path and self.chance(0.5):
            return f"({path} != null ? {path} : {_FALLBACKS[wanted]})"
        return f"({path} ?? {_FALLBACKS[wanted]})" if nullable else path

    def expr(self, place, wanted):
        """Always an operation, so that a null or a wrong type would fault."""
        if wanted == "int":
            return f"({self.read(place, 'int')} + len({self.read(place, 'string')})) % 5"
        if wanted == "string":
            return f"lower({self.read(place, 'string')}) + string({self.read(place, 'int')} % 3)"
        flag, one, other = (self.read(place, kind) for kind in ("bool", "int", "int"))
        return f"!{flag} && {one} % 3 != 1 || {other} % 2 == 0"

    def value(self, place, wanted):
        return "{{ " + self.expr(place, wanted) + " }}"

    def span(self, place):
        return self.rng.choice(
            ["0s", "1s", "5s", "1m", "{{ duration(string(" + self.expr(place, "int") + ") + 's') }}"]
        )

    # Steps.

    def steps(self, place, most=3):
        """The list, what it binds, and the place after it."""
        written, bound = [], {}
        for _ in range(self.rng.randint(0 if self.chance(0.1) else 1, most)):
            name = self.name()
            body, kind = self.step(place, name)
            if self.chance(0.9 if "wf.stop" in body else 0.6 if "wf.fail" in body else 0.12):
                body["when"] = self.expr(place, "bool")
                kind = kind and optional(kind)
            written.append({name: body})
            if kind:
                bound[name] = kind
                place = place.bind(**{name: kind})
        return written, bound, place

    def step(self, place, name):
        kinds = [self.action] * 7 + [self.compute, self.compute, self.wait, self.ending]
        if place.depth < 3 and self.count < 40:
            kinds += [self.route, self.choose, self.repeat, self.wait_for] + [
                self.for_each,
                self.parallel,
            ] * 2
            kinds += [self.call] if self.calls and not place.reads_only else []
        return self.rng.choice(kinds)(place, name)

    def handled(self, place, body, kind):
        if self.chance(0.3):
            then = self.rng.choice(["fail", "continue", "continue"])
            steps = self.handler(place, error=ERROR)[0]
            body["on_fail"] = {"steps": steps, "then": then} if steps else then
            kind = optional(kind) if then == "continue" else kind
        return body, kind

    def handler(self, place, **names):
        inner = place.inner(**names)
        return self.steps(inner, 2) if place.depth < 4 and self.chance(0.7) else ([], {}, inner)

    def scoped(self, place, body, kind, timed=True):
        self.maybe(body, 0.35, recovery=["compensate", "hold", "none"])
        if timed and self.chance(0.3):
            body["timeout"] = self.span(place)
        return self.handled(place, body, kind)

    def caught(self, place, body, kind, value):
        if self.chance(0.25):
            steps, _, after = self.handler(place, error=ERROR)
            body["catch"] = [
                {"code": self.rng.choice(["*", "shop.*", ["action.*", "flow.*"]]), "steps": steps}
            ]
            if value and self.chance(0.6):
                body["catch"][0]["value"] = value(after)
            else:
                kind = optional(kind)
        return self.handled(place, body, kind)

    def action(self, place, name):
        if place.reads_only or self.chance(0.3):
            body, kind = {"shop.add": {"n": self.value(place, "int")}}, "int"
        else:
            body, kind = self.write(place, name)
        self.maybe(body, 0.3, timeout=["10s"], retry=[
            {"attempts": 2}, {"attempts": 3, "backoff": "exponential", "initial": "1s", "max": "3s"}
        ])  # fmt: skip
        if kind == "int":
            return self.caught(place, body, kind, lambda after: self.value(after, "int"))
        return self.caught(place, body, kind, lambda after: {"id": self.value(after, "string")})

    def write(self, place, name):
        body, kind = {"shop.write": {"what": name}}, RECEIPT
        if self.chance(0.3):
            body = {"shop.charge": {"amount": self.value(place, "int")}, "idempotency_key": f"'{name}'"}
        self.maybe(body, 0.4, on_unknown=["hold", "fail", "retry"])
        if place.depth < 4 and self.chance(0.25):
            steps, _, after = self.steps(replace(place.inner(), reads_only=True), 2)
            body["reconcile"] = {"steps": steps, "done": self.expr(after, "bool")}
            if self.chance(0.7):
                body["reconcile"]["value"] = {"id": self.value(after, "string")}
            else:
                kind = optional(kind)
        if place.depth < 4 and self.chance(0.6):
            body["undo"] = self.steps(replace(place.bind(**{name: kind}), depth=place.depth + 2), 2)[0]
        return body, kind

    def compute(self, place, name):
        if self.chance(0.15):
            return {"shop.login": None}, {"user": "string", "token": "string"}
        if self.chance(0.3):
            template = "{{#each xs as x}}{{ x }}{{/each}}" + self.value(place, "int")
            return {"wf.render": template, "with": {"xs": [self.value(place, "int")]}}, "string"
        kinds = {kind: kind for kind in ("int", "string", "bool")}
        return {"wf.value": {f"a_{k}": self.value(place, k) for k in kinds}}, {f"a_{k}": k for k in kinds}

    def wait(self, place, name):
        subject = {"for": self.span(place)} if self.chance(0.7) else {"until": "{{ run.started_at + 3s }}"}
        return {"wf.wait": subject}, None

    def ending(self, place, name):
        if self.chance(0.7):
            return {"wf.fail": "shop.late", "message": self.value(place, "string")}, None
        self.stops = True
        return {"wf.stop": None, "result": {"early": self.value(place, "int")}}, None

    def route(self, place, name):
        (one, first, _), (two, second, _) = self.steps(place.inner()), self.steps(place.inner())
        body = {"wf.route": self.expr(place, "int"), "cases": {"0": one}, "else": two}
        if self.chance(0.5):
            body = {"wf.route": self.expr(place, "bool"), "cases": {"true": one, "false": two}}
        return self.scoped(place, body, {n: optional(k) for n, k in (first | second).items()}, timed=False)

    def choose(self, place, name):
        steps, bound, _ = self.steps(place.inner())
        body = {"wf.choose": [{"when": self.expr(place, "bool"), "steps": steps}]}
        if self.chance(0.5):
            body["else"], other, _ = self.steps(place.inner())
            bound |= other
        return self.scoped(place, body, {n: optional(k) for n, k in bound.items()}, timed=False)

    def child_scope(self, bound, policy):
        return {n: optional(k) if policy == "continue" else k for n, k in bound.items()} | {
            "error": Maybe(ERROR)
        }

    def for_each(self, place, name):
        item, policy = f"{name}_item", self.rng.choice(["fail", "continue"])
        steps, bound, _ = self.steps(place.inner(current={"index": "int"}, **{item: "int"}))
        source = self.rng.choice([f"range({self.expr(place, 'int')})", "inputs.pins", [1, 2, 3]])
        body = {"wf.for_each": source, "as": item, "steps": steps, "on_iteration_fail": policy}
        self.maybe(body, 0.5, concurrency=[2, 3], retain=["all", "failed", "none"])
        iteration = {item: "int"} | self.child_scope(bound, policy)
        return self.scoped(place, body, {"count": "int", "failed": "int", "iterations": Many(iteration)})

    def parallel(self, place, name):
        mode, policy = self.rng.choice(["all", "race"]), self.rng.choice(["fail", "continue"])
        branches, kind = {}, {}
        for branch in self.rng.sample(["left", "mid", "right"], self.rng.randint(1, 3)):
            branches[branch], bound, _ = self.steps(place.inner())
            scope = self.child_scope(bound, policy)
            kind[branch] = optional(scope) if mode == "race" else scope
        return self.scoped(place, {"wf.parallel": branches, "mode": mode, "on_branch_fail": policy}, kind)

    def repeat(self, place, name):
        steps, bound, after = self.steps(place.inner(current={"index": "int"}))
        body = {"wf.repeat": steps, "max": self.rng.randint(1, 3)}
        self.maybe(
            body, 0.5, until=[self.expr(after, "bool")], every=[self.span(place)], retain=["all", "none"]
        )
        one = self.child_scope(bound, "fail")
        return self.scoped(place, body, {"count": "int", "last": one, "iterations": Many(one)})

    def subscription(self, place):
        keys = {}
        self.maybe(keys, 0.3, match=[{"n": self.value(place, "int")}], lookback=["0s", "1h"])
        return {"event.received": {"name": self.rng.choice(["ping", "pong"]), "schema": "Ping"}}, keys

    def wait_for(self, place, name):
        trigger, keys = self.subscription(place)
        steps, bound, _ = self.handler(place)
        body = {"wf.wait_for": trigger, "timeout": self.span(place), "steps": steps} | keys
        return self.handled(place, body, bound | {"event": Maybe({"n": "int"})})

    def call(self, place, name):
        callee = Writer(self.rng, self.files, self.calls - 1)
        callee.count = 30
        text = callee.workflow()
        file = f"callee{len(self.files)}.yaml"
        self.files[file] = text
        given = {"n": self.value(place, "int"), "token": "{{ inputs.token }}", "maybe": "{{ inputs.maybe }}"}
        body = {"wf.call": f"./{file}", "with": given}
        self.maybe(body, 0.3, timeout=[self.span(place)])
        return self.caught(place, body, {"total": "int?" if callee.stops else "int"}, None)

    # Workflows.

    def states(self, root):
        states, names = {}, ["one", "two", "end"]
        accepts = {"hops": {"type": "int", "default": 0}, "note": "string"}
        for index, name in enumerate(names):
            entered = root.inner(current={"index": "int"}, hops="int", note="string?")
            steps, _, after = self.steps(entered)
            state = states[name] = {"accepts": accepts, "steps": steps}
            if name == "end":
                state["final"] = True
                return {"initial": "one", "states": states}, after

            def way(goto, place):
                return {"goto": goto, "into": {"hops": "{{ hops + 1 }}", "note": self.value(place, "string")}}

            state["next"] = [{"when": f"hops < 2 && ({self.expr(after, 'bool')})"} | way(name, after)]
            state["after"] = {"for": self.span(after)} | way(names[index + 1], after)
            if self.chance(0.6):
                trigger, keys = self.subscription(entered)
                taken = after.bind(got={"n": "int"})
                state["on"] = {"got": trigger | keys | {"when": self.expr(taken, "bool")} | way("end", taken)}
        raise AssertionError

    def workflow(self):
        root = Place({"run": {"dry_run": "bool", "parent": "string?"}, "inputs": _INPUT_TYPES})
        if self.chance(0.2):
            document, after = self.states(root)
        else:
            steps, _, after = self.steps(root, 5)
            document = {"steps": steps}
        self.maybe(document, 0.5, recovery=["compensate", "hold", "hold", "none"])
        outputs = {"total": self.value(after, "int"), "text": self.value(after, "string")}
        return json.dumps(document | {"schemas": {"Ping": _PING}, "inputs": INPUTS, "outputs": outputs})
