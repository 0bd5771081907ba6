"""One set of bindings, with their types, for the tests of the expression language."""

from workfile_celery.expressions.checker import check_expression
from workfile_celery.expressions.environment import Environment
from workfile_celery.expressions.evaluator import compile_expression
from workfile_celery.plan import types
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.types import Field, ListOf, MapOf, Object, nullable

PRIORITY = types.Enum(("high", "low"))
USER = Object({"name": Field(types.STRING, True), "email": Field(types.STRING), "age": Field(types.INT)})

DECLARED = {
    "n": (types.INT, 3),
    "big": (types.INT, 2**70),
    "ratio": (types.NUMBER, 1.5),
    "s": (types.STRING, "abc"),
    "yes": (types.BOOL, True),
    "at": (types.TIMESTAMP, "2026-01-01T00:00:00Z"),
    "span": (types.DURATION, "PT1H"),
    "priority": (PRIORITY, "high"),
    "maybe": (nullable(types.INT), None),
    "other": (nullable(types.INT), 2),
    "delay": (nullable(types.DURATION), None),
    "level": (nullable(PRIORITY), None),
    "xs": (ListOf(types.INT), [3, 1, 2]),
    "prices": (MapOf(types.INT), {"b": 2, "abc": 1}),
    "user": (nullable(USER), {"name": "Ada", "email": "ada@example.com"}),
    "users": (ListOf(USER), [{"name": "Bo"}, {"name": "Ada", "email": "a@example.com", "team": 7}]),
    "j": (
        types.JSON,
        {"n": 2, "two": 2.0, "s": "x", "xs": [1, 2], "at": "2026-01-01T01:00:00+01:00", "d": "60m"},
    ),
}
VALUES = {name: value for name, (_, value) in DECLARED.items()}


def environment(declared):
    env = Environment()
    for name, bound in declared.items():
        env = env.bind(name, bound)
    return env


ENV = environment({name: bound for name, (bound, _) in DECLARED.items()})


def evaluate(expr, bindings=VALUES, *, sensitive=False, cost_limit=None):
    limit = cost_limit or Limits().expression_cost
    return compile_expression(expr, sensitive=sensitive, cost_limit=limit)(bindings)


def run(text, bindings=VALUES, env=ENV, **options):
    checked = check_expression(text, env)
    assert not checked.problems
    return evaluate(checked.expr, bindings, **options)


def faults(checked, text):
    """The code of each problem, and the text that it points at."""
    return [(p.code.removeprefix("document."), text[p.start : p.end]) for p in checked.problems]
