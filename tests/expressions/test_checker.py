import pytest

from tests.support.expressions import ENV, PRIORITY, USER, evaluate, faults
from workfile_celery.expressions.checker import check_expression, check_string, coerce, literal
from workfile_celery.expressions.environment import UNKNOWN
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Cast, Const, Name
from workfile_celery.plan.types import Field, ListOf, Object, describe
from workfile_celery.plan.values import Fault

TYPES = {
    "n + 1": "int",
    "n + ratio": "number",
    "4 / 2": "number",
    "at - at": "duration",
    "at + '1h'": "timestamp",
    "[1, 1.5, null]": "list[number?]",
    "[1, 'a']": "list[int or string]",
    "[1, 'a', 1.5, null]": "list[number or string or null]",
    "[1, j]": "list[json]",
    "xs + [s]": "list[int or string]",
    "[n, s].map(x, string(x))": "list[string]",
    "[s, xs].map(x, len(x))": "list[int]",
    "[n, span].map(x, -x)": "list[int or duration]",
    "[n, s].map(x, json(x) + 1)": "list[json]",
    "[{a: 1, b: 1}, {a: s, b: 2}].map(x, x.b)": "list[int]",
    "[{a: 1}, s].map(x, x.a)": "list[int?]",
    "[{a: 1}, s].filter(x, x.a != null).map(x, x.a)": "list[int]",
    "[[1], [s]].map(x, x[0])": "list[int or string or null]",
    "[1, s][0] ?? true": "int or string or bool",
    "flatten([s, [s]])": "list[string]",
    "max([at, '2026-01-01T00:00:00Z'])": "timestamp",
    "values({a: 1, b: s})": "list[int or string]",
    "merge(prices, {c: s})": "map[int or string]",
    "merge({a: 1}, users[0] ?? {name: ''}).a": "anything?",
    "merge(users[0] ?? {name: ''}, {a: 1}).a": "int",
    "{high: 1, low: 2, other: s}[priority]": "int?",
    "[{a: 1}, {b: 2}].map(x, x.a)": "list[int?]",
    "xs[0]": "int?",
    "prices.a": "int?",
    "user.name": "string?",
    "user['name']": "string?",
    "users[0][s]": "anything?",
    "null.a": "null",
    "j.a[0].b": "json",
    "j + 1": "json",
    "j + 'a'": "string",
    "j / 2": "json",
    "j.map(x, len(x))": "list[int]",
    "maybe ?? other": "int?",
    "maybe ?? other ?? 1.5": "number",
    "level ?? 'low'": "enum[high, low]",
    "level ?? 'none'": "string",
    "delay ?? '5m'": "duration",
    "yes ? null : 1": "int?",
    "yes ? prices : {}": "map[int]",
    "sum(xs)": "int",
    "sum([])": "int",
    "max(1, 2.5)": "number",
    "sort([priority])": "list[enum[high, low]]",
    "values({a: 1})": "list[int]",
    "values(users[0] ?? {name: ''})": "list[anything?]",
    "merge({a: 1, b: 1}, {b: 'x'})": "{a: int, b: string}",
    "merge(prices, {c: 1.5})": "map[number]",
    "users.group_by(u, u.name)[s][0].name": "string?",
    "maybe != null && maybe > 1": "bool",
    "null == maybe || maybe > 1": "bool",
    "!(maybe == null) ? maybe : 0": "int",
    "maybe == null || other == null ? 0 : maybe + other": "int",
    "(maybe != null && yes) || (other != null && maybe != null) ? maybe : 0": "int",
    "user.email != null ? user.name + user.email : ''": "string",
    "xs[0] != null ? xs[0] : 0": "int",
    "prices[s] != null ? prices[s] : 0": "int",
    "prices.a != null ? prices['a'] : 0": "int",
    "users[n].age != null ? users[n].age + len(users[n].name) : 0": "int",
    "[maybe].filter(x, x != null)": "list[int]",
    "users.filter(u, u.email != null).map(u, u.email)": "list[string]",
    "users.filter(u, u.email != null).map(u, u.age)": "list[int?]",
    "users.filter(u, u.email == null).map(u, u.email)": "list[string?]",
    "users.filter(u, u.email != null || yes).map(u, u.email)": "list[string?]",
    "users.filter(u, user.email != null).map(u, u.email)": "list[string?]",
    "[maybe].filter(x, true)": "list[int?]",
    " || ".join(f"n == {index}" for index in range(500)): "bool",
}

FAULTS = {
    "": [("syntax", "")],
    "1 +": [("syntax", "+")],
    "1 2": [("syntax", "2")],
    "1 inxs": [("syntax", "inxs")],
    "'abc": [("syntax", "'abc")],
    "5min": [("syntax", "5min")],
    "1e999": [("syntax", "1e999")],
    "'\\ud800'": [("syntax", "'\\ud800'")],
    "{a: 1, a: 2}": [("syntax", "a")],
    "xs.map(x * 2)": [("syntax", "map")],
    "nope.a.b + 1": [("reference", "nope")],
    "maybe != nul && maybe > 1": [("reference", "nul")],
    "user.nmae": [("reference", "nmae")],
    "user['nope']": [("reference", "'nope'")],
    "n.a": [("reference", "a")],
    "uper(nope)": [("reference", "uper"), ("reference", "nope")],
    "s.upper()": [("reference", "upper")],
    "xs.exists(x, x > 1) && x > 1": [("reference", "x")],
    "xs.map(n, n.a)": [("structure", "n")],
    "xs.map(x, xs.map(x, 1))": [("structure", "x")],
    "xs.map(current, 1)": [("structure", "current")],
    "xs.map(null, 1)": [("structure", "null")],
    "matches(s, '(?=a)')": [("structure", "'(?=a)'")],
    "format_time(at, '%Q', 'localtime')": [("structure", "'%Q'"), ("structure", "'localtime'")],
    "timestamp('2026-02-30T00:00:00Z')": [("type", "'2026-02-30T00:00:00Z'")],
    "duration('P1M')": [("type", "'P1M'")],
    "1 == true": [("type", "1 == true")],
    "at == s": [("type", "at == s")],
    "at == 'soon'": [("type", "'soon'")],
    "'hihg' != level": [("type", "'hihg'")],
    "priority in ['low', 'hihg']": [("type", "'hihg'")],
    "'hihg' in [priority]": [("type", "'hihg'")],
    "s in xs": [("type", "s in xs")],
    "'a' in s": [("type", "s")],
    "maybe in xs": [("type", "maybe")],
    "n && s": [("type", "n"), ("type", "s")],
    "!n": [("type", "n")],
    "s + n": [("type", "s + n")],
    "at + at": [("type", "at + at")],
    "at < span": [("type", "at < span")],
    "maybe + other": [("type", "maybe"), ("type", "other")],
    "string(maybe)": [("type", "maybe")],
    "sum([maybe])": [("type", "[maybe]")],
    "join(xs, ',')": [("type", "xs")],
    "join([s, n], ',')": [("type", "[s, n]")],
    "join([j, n], ',')": [("type", "n")],
    "max([at, span])": [("type", "[at, span]")],
    "sort([n, s])": [("type", "[n, s]")],
    "sum(xs + [s])": [("type", "xs + [s]")],
    "sum(values(merge(prices, {c: s})))": [("type", "values(merge(prices, {c: s}))")],
    "users.map(u, sum(values(u)))": [("type", "values(u)")],
    "[n, s].map(x, upper(x))": [("type", "x")],
    "[n, s].map(x, x + 1)": [("type", "x + 1")],
    "[at, span].sort_by(x, x)": [("type", "x")],
    "[{a: 1}, s].map(x, x.b)": [("reference", "b")],
    "len()": [("type", "len")],
    "xs[maybe]": [("type", "maybe")],
    "xs[1.5]": [("type", "1.5")],
    "s[0]": [("type", "s")],
    "yes ? 1 : 'a'": [("type", "'a'")],
    "prices.map(x, x)": [("type", "prices")],
    "[xs][0].map(x, x)": [("type", "[xs][0]")],
    "xs.filter(x, x)": [("type", "x")],
    "users.sort_by(u, u.age)": [("type", "u.age")],
    "maybe != null || maybe > 1": [("type", "maybe")],
    "maybe != null ? 0 : maybe + 1": [("type", "maybe")],
    "maybe != null || other != null ? maybe + 1 : 0": [("type", "maybe")],
    "user != null && len(user.email) > 0": [("type", "user.email")],
    "xs[0] != null && xs[1] > 0": [("type", "xs[1]")],
    "[upper(n), nope, 1 == s]": [("type", "n"), ("reference", "nope"), ("type", "1 == s")],
}


@pytest.mark.parametrize(("text", "expected"), TYPES.items(), ids=lambda text: text[:50])
def test_an_expression_has_its_type(text, expected):
    checked = check_expression(text, ENV)
    assert (checked.problems, describe(checked.type)) == ((), expected)


@pytest.mark.parametrize(("text", "expected"), FAULTS.items())
def test_each_fault_is_reported_once_where_it_is(text, expected):
    assert faults(check_expression(text, ENV), text) == expected
    if text:
        embedded = f"{{{{ {text}}}}}"
        assert faults(check_string(embedded, ENV), embedded) == expected


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("usres", "`users`"),
        ("user.emial", "`email`"),
        ("uper(s)", "`upper`"),
        ("s.upper()", "upper(subject"),
        ("xs.length", "len("),
        ("now()", "time.now"),
        ("priority == 'hihg'", "`high`"),
        ("format_time(at, '%H', 'Europe/Pariss')", "Europe/Paris"),
        ("maybe + 1", "??"),
        ("n = 1", "=="),
        ("yes and yes", "&&"),
        ("s | upper", "call a function"),
        ("user?.name", "`.` alone"),
        ("s == \u201ca\u201d", "curly quote"),
        ("${{ n }}", "without the `$`"),
        ("{{ n }}", "does not nest"),
    ],
)
def test_a_fault_names_its_cause_or_fix(text, advice):
    (problem,) = check_expression(text, ENV).problems
    assert advice in f"{problem.message} {problem.help}"


def test_an_explained_name_gives_its_explanation_until_it_is_bound():
    env = ENV.explain("later", "is declared by a later step")
    assert check_expression("later", env).problems[0].message == "`later` is declared by a later step."
    assert not check_expression("later", env.bind("later", types.INT)).problems


@pytest.mark.parametrize(
    "text",
    [
        "bad.a[0] + 1 > 2 && !bad",
        "xs[bad] ?? bad[s]",
        "bad.map(x, x.a).filter(x, x).sort_by(x, x).group_by(x, x)",
        "upper(sum([bad])) + (yes ? bad : 1)",
        "bad in bad || priority == bad || bad in xs",
        "merge({a: bad}, {b: 1}).a.b",
    ],
)
def test_a_binding_that_already_had_a_fault_causes_no_more(text):
    env = ENV.bind("bad", UNKNOWN)
    assert check_string(f"a {{{{ to_json({text}) }}}} {{{{ bad }}}}", env).problems == ()


def test_facts_carry_to_other_expressions_until_the_name_is_bound_again():
    env = ENV.bind("current", types.object_of({"index": types.INT}))
    env = env.narrow(check_string("{{ xs[current.index] != null && user.age != null }}", env).when_true)
    assert not check_expression("xs[current.index] + user.age", env).problems
    inner = env.bind("current", env.lookup("current"))
    text = "xs[current.index] + user.age"
    assert faults(check_expression(text, inner), text) == [("type", "xs[current.index]")]


@pytest.mark.parametrize(
    "text",
    [
        "(" * 9000 + "1" + ")" * 9000,
        "[" * 9000 + "]" * 9000,
        "!" * 9000 + "yes",
        "j" + ".a" * 9000,
        "1" + "+1" * 9000,
        "1" * 9000,
        "[" + "1," * 500_000 + "]",
        "xs" + ".map(x, {a: x, b: x, c: x})" * 20,
        "xs" + ".map(x, [[[[[[[[x]]]]]]]])" * 20,
        "".join(f"{'[' * 30}v{i}{']' * 30}.exists(v{i + 1}, " for i in range(30)).replace("v0", "n")
        + "v30 == 1"
        + ")" * 30,
    ],
    ids=lambda text: text[:20],
)
def test_a_huge_expression_is_refused(text):
    assert {problem.code for problem in check_expression(text, ENV).problems} == {"document.syntax"}


JOB = Object({"at": Field(types.TIMESTAMP, True), "level": Field(PRIORITY), "tries": Field(types.INT)}, True)


@pytest.mark.parametrize(
    ("text", "target", "value"),
    [
        ("'90m'", types.DURATION, "PT1H30M"),
        ("yes ? '60s' : '1h'", types.DURATION, "PT1M"),
        ("[['60s'][5] == null ? '60s' : span]", ListOf(types.DURATION), ["PT1M"]),
        ("j.nothing ?? '60s'", types.DURATION, "PT1M"),
        ("[span, '60s', j.d]", ListOf(types.DURATION), ["PT1H", "PT1M", "PT1H"]),
        (
            "{at: '2026-01-01T02:00:00+02:00', level: 'low'}",
            JOB,
            {"at": "2026-01-01T00:00:00Z", "level": "low"},
        ),
        ("{at: j.at, tries: maybe, level: j.nothing}", JOB, {"at": "2026-01-01T00:00:00Z"}),
        ("[1].map(x, {name: s, age: maybe})", ListOf(USER), [{"name": "abc"}]),
        ("j.two", types.INT, 2),
    ],
)
def test_coercion_gives_the_normal_form(text, target, value):
    coerced = coerce(check_expression(text, ENV), target)
    assert not coerced.problems
    assert repr(evaluate(coerced.expr)) == repr(value)


@pytest.mark.parametrize(
    ("text", "target", "places"),
    [
        ("s", types.DURATION, ["s"]),
        ("maybe", types.INT, ["maybe"]),
        ("yes ? 'hihg' : 'lwo'", PRIORITY, ["'hihg'", "'lwo'"]),
        ("[1, 'a', null]", ListOf(types.INT), ["'a'", "null"]),
        ("{at: 'soon', tries: null}", JOB, ["'soon'", "null"]),
        ("{att: at}", JOB, ["at"]),
        ("{}", JOB, ["{}"]),
    ],
)
def test_coercion_points_at_each_part_that_does_not_fit(text, target, places):
    assert faults(coerce(check_expression(text, ENV), target), text) == [("type", place) for place in places]


def test_only_json_is_cast_and_only_on_request():
    assert coerce(check_expression("n", ENV), types.NUMBER).expr == Name("n")
    assert coerce(check_expression("j", ENV), types.INT).expr == Cast(Name("j"), types.INT)
    assert coerce(check_expression("j", ENV), types.INT, cast=False).expr == Name("j")
    assert coerce(literal("60s"), types.DURATION).expr == Const("PT1M")


def test_a_failed_cast_says_where():
    with pytest.raises(Fault, match=r"value\.tries must be an int, not a string"):
        evaluate(coerce(check_expression("{at: at, tries: j.s}", ENV), JOB).expr)
