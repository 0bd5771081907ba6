"""The static checker: text in; a plan expression, its type and all of its faults out. Nothing raises."""

from workfile_celery.expressions.checked import Checked, Problem, list_of, literal, map_of
from workfile_celery.expressions.environment import Environment
from workfile_celery.plan.types import Type

__all__ = [
    "Checked",
    "Problem",
    "check_expression",
    "check_string",
    "check_template",
    "coerce",
    "list_of",
    "literal",
    "map_of",
]


def check_expression(text: str, env: Environment) -> Checked:
    """A bare expression, with no `{{ }}` around it."""
    raise NotImplementedError


def check_string(text: str, env: Environment) -> Checked:
    """A string literal, exactly one `{{ }}` (which keeps its type and facts), or an interpolation."""
    raise NotImplementedError


def check_template(text: str, env: Environment, escape_html: bool = False) -> Checked:
    """An interpolation that may also hold `#if` and `#each` blocks. Its type is always `string`."""
    raise NotImplementedError


def coerce(checked: Checked, target: Type, *, cast: bool = True) -> Checked:
    """`checked` as a value of `target`, with its own problems and any `document.type` ones added.

    A string literal becomes an enum member, timestamp or duration, also inside list and map literals,
    `? :` and `??`. A `Cast` is added where a run must check or convert, unless `cast` is false.
    `target` may be a declared type, whose defaulted fields can then be left out.
    """
    raise NotImplementedError
