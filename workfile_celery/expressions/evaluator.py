"""Runs plan expressions."""

from collections.abc import Callable, Mapping

from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.values import Value


def compile_expression(
    expr: Expr, *, sensitive: bool, cost_limit: int
) -> Callable[[Mapping[str, Value]], Value]:
    """A thread-safe function from bindings to the value of `expr`. Its only exception is `Fault`."""
    raise NotImplementedError
