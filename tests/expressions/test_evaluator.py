import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.support.expressions import ENV, VALUES, evaluate, run
from workfile_celery.expressions.checker import check_expression, check_template
from workfile_celery.expressions.evaluator import compile_expression
from workfile_celery.plan import types
from workfile_celery.plan.canonical import canonical_json
from workfile_celery.plan.expressions import Apply, Cast, Const, Expr, Let, MakeList, MakeMap, Name
from workfile_celery.plan.values import Fault

RESULTS = {
    "1 + 2 * 3 - -4 % 3": 8,
    "10 - 3 - 2": 5,
    "false ? 1 : true ? 2 : 3": 2,
    "other ?? 1 + 5": 2,
    "true || false && false": True,
    "false ?? true": False,
    "-9223372036854775808 + 0": -(2**63),
    "9007199254740993 + 2": 9007199254740995,
    "9007199254740993 == 9007199254740992.0": False,
    "big > 1 && int(string(big)) == big": True,
    "from_json('[1, 0]') == from_json('[true, false]')": False,
    "[1 in from_json('[true]'), true in from_json('[1]'), 2 in [2.0]]": [False, False, True],
    "unique([1, 1.0, true, '1', {a: 1, b: 2}, {b: 2, a: 1}])": [1, True, "1", {"a": 1, "b": 2}],
    "'\\ud83d\\ude00\\n\\d'": "\U0001f600\n\\d",
    "[xs[3], xs[-4], j.s.a, j.s[0], j.xs['a'], j.xs[true ? j.nothing : 0]]": [None] * 6,
    "xs[j.two]": 2,
    "[round(-2.5), round(0.49999999999999994), round(1250, -2), round(1.005, 2)]": [-3, 0, 1300, 1.01],
    "sum([0.1, 0.2, 0.3])": 0.6,
    "[sum([]), sum([span].filter(x, false)), sum([span, 30m])]": [0, "PT0S", "PT1H30M"],
    "[range(-1), range(2, 4), slice(xs, 5), split('ab', '')]": [[], [2, 3], [], ["a", "b"]],
    "at + 500ms > at": True,
    "at - 1d + span": "2025-12-31T01:00:00Z",
    "at == '2026-01-01T01:00:00+01:00' && span in ['60m']": True,
    "sort([10h, 9h, 1d])": ["PT9H", "PT10H", "P1D"],
    "[at + 500ms, at].sort_by(t, t)": ["2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5Z"],
    "[j.at == at, j.s == at, j.at <= at, span in [j.d], span in values(j), j.d in [span]]": [True, False]
    + [True] * 4,
    "[j.at + 1h, j.d + 1h, at - j.at, at - j.d]": [
        "2026-01-01T01:00:00Z",
        "PT2H",
        "PT0S",
        "2025-12-31T23:00:00Z",
    ],
    "max(j.at, at - 1h)": "2026-01-01T00:00:00Z",
    "[j.n + j.n, j.s + j.s, j.xs + j.xs]": [4, "xx", [1, 2, 1, 2]],
    "[keys(prices), values(prices), to_json(prices)]": [["abc", "b"], [1, 2], '{"abc":1,"b":2}'],
    "xs.group_by(x, x)": {"1": [1], "2": [2], "3": [3]},
    "xs.map(a, xs.filter(b, b < a))": [[1, 2], [], [1]],
    "[1, 0].exists(x, 1 / x > 0)": True,
}

FAULTS = {
    "1 / 0": "zero",
    "1.5 % 0": "zero",
    "9223372036854775807 + 1": "64-bit",
    "big - big": "64-bit",
    "-(0 - 9223372036854775807 - 1)": "64-bit",
    "sum([9223372036854775807, 1])": "64-bit",
    "floor(1e30)": "64-bit",
    "1e308 * 10": "too large",
    "sum([1e308, 1e308])": "too large",
    "number('1e999')": "too large",
    "number('nan')": "not a number",
    "int('1_0')": "not a whole number",
    "from_json('NaN')": "NaN",
    "from_json('\"\\\\ud800\"')": "Unicode",
    "from_json(join(range(5000).map(x, '['), ''))": "nested too deeply",
    "max(slice(xs, 9))": "empty",
    "at + 9999999d": "out of range",
    "timestamp(s)": "RFC 3339",
    "matches(s, s + '(')": "RE2",
    "format_time(at, '%H', '../' + s)": "IANA",
    "j.s + 1": "not a string and an int",
    "j.n && true": "must be a bool",
    "j.xs.filter(x, x)": "needs a bool",
    "j.nothing.map(x, x)": "needs a list, not null",
    "upper(j.n)": "needs a string",
    "string(j.nothing)": "Null",
    "sort([j.n, j.s])": "mixture",
    "j.at + at": "a timestamp and a timestamp",
    "j.d < at": "cannot order",
    "xs[j.s]": "must be an int",
}


@pytest.mark.parametrize(("text", "value"), RESULTS.items())
def test_an_expression_gives_its_value(text, value):
    assert repr(run(text)) == repr(value)


@pytest.mark.parametrize(("text", "reason"), FAULTS.items())
def test_a_fault_says_why(text, reason):
    with pytest.raises(Fault, match=reason) as caught:
        run(text)
    assert caught.value.code == "flow.expression"


def shared(levels):
    value = ["x"]
    for _ in range(levels):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "text",
    [
        "range(1000000000000)",
        "range(1000).map(a, range(1000).map(b, range(1000)))",
        "xs.all(a, range(900).all(b, range(900).all(c, true)))",
        "[s]" + ".map(x, x + x)" * 40,
        "[xs]" + ".map(x, x + x)" * 40,
        "replace(s, '', s)",
        "join(split(s, ''), s)",
        "range(9000).map(x, upper(s))",
        "range(9000).map(x, contains(s, 'b'))",
        "range(9000).map(x, matches(s, '(a|b){500}c'))",
        "flatten([range(9000)].map(row, row.map(x, row)))",
        "to_json(j[0])",
        "string(j[0])",
        "unique(j)",
        "j[0] == j[1]",
        "j[0] in [j[1]]",
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.parametrize("sensitive", [False, True])
def test_cost_is_charged_before_memory_is_spent(text, sensitive):
    expr = check_expression(text, ENV).expr
    bindings = VALUES | {"s": "a" * 10_000, "j": [shared(50), shared(50)]}
    tracemalloc.start()
    try:
        with pytest.raises(Fault, match=r"limits\.expression_cost"):
            evaluate(expr, bindings, sensitive=sensitive, cost_limit=100_000)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_cast_is_charged_for_shared_parts():
    with pytest.raises(Fault, match="expression_cost"):
        evaluate(Cast(Name("j"), types.JSON), {"j": shared(50)}, cost_limit=10_000)


def test_the_default_budget_covers_ordinary_work_on_a_large_list():
    users = [{"name": f"user {index}", "age": index % 90} for index in range(50_000)]
    text = "len(to_json(users.filter(u, u.age != null && u.age > 0).sort_by(u, u.age).map(u, upper(u.name))))"
    assert run(text, {"users": users}) > 500_000


def test_let_binds_in_the_enclosing_scope_and_omitted_members_are_left_out():
    body = MakeMap({"n": Name("n"), "s": Name("s"), "a": Const(None), "b": Const(None)}, omit_null=("a", "n"))
    swapped = Let({"n": Name("s"), "s": Name("n")}, body)
    assert evaluate(MakeList((swapped, Name("n")))) == [{"n": "abc", "s": 3, "b": None}, 3]


def test_a_plan_that_no_checker_wrote_can_only_fault():
    deep = Const(1)
    for _ in range(3000):
        deep = MakeList((deep,))
    for expr in (deep, Name("nope"), Apply("upper", (Const(1),)), Apply("sha256", (Const("\ud800"),))):
        with pytest.raises(Fault):
            evaluate(expr)


@pytest.mark.parametrize(
    "stored",
    [
        {"op": "apply", "operation": "eval", "operands": []},
        {"op": "apply", "operation": "upper", "operands": []},
        {"op": "apply", "operation": "len", "operands": [{"op": "name", "name": "a"}] * 2},
        {
            "op": "each",
            "method": "reduce",
            "name": "x",
            "of": {"op": "name", "name": "a"},
            "body": {"op": "name", "name": "x"},
        },
    ],
)
def test_an_unknown_operation_or_a_wrong_arity_is_refused_when_decoding(stored):
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(msgspec.json.encode(stored), type=Expr)


def test_the_deepest_template_survives_storage():
    blocks = "".join(f"{{{{#each [1] as v{index}}}}}" for index in range(32))
    checked = check_template(
        blocks + "{{ " + "xs[" * 31 + "0" + "] ?? 0" * 31 + " }}" + "{{/each}}" * 32, ENV, True
    )
    assert not checked.problems
    assert evaluate(msgspec.json.decode(canonical_json(checked.expr), type=Expr)) == "3"


def test_one_compiled_expression_serves_many_threads():
    expr = check_expression("sum(range(5000).map(x, [n].map(y, y + x - x)[0] ?? 0))", ENV).expr
    total = compile_expression(expr, sensitive=False, cost_limit=400_000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, [{"n": n} for n in range(8)])) == [5000 * n for n in range(8)]


def test_workers_do_not_load_the_parser():
    script = "import sys, workfile_celery.expressions.evaluator; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"lark", "workfile_celery.expressions.checker"} & set(loaded.split())
