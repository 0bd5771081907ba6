"""The static checker: text in; a plan expression, its type and all of its faults out. Nothing raises."""

from dataclasses import replace

from workfile_celery.expressions.checked import (
    DOLLAR_SIGN,
    Checked,
    Problem,
    failed,
    list_of,
    literal,
    map_of,
)
from workfile_celery.expressions.coercion import coerce
from workfile_celery.expressions.environment import Environment
from workfile_celery.expressions.syntax import Malformed
from workfile_celery.expressions.tags import Tag, split_tags
from workfile_celery.expressions.templates import Template, infer_source, is_block_tag
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Apply, Const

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
    return _expression(text, 0, env)


def check_string(text: str, env: Environment) -> Checked:
    """A string literal, exactly one `{{ }}` (which keeps its type and facts), or an interpolation.

    A string that is exactly `${{ }}` is an interpolation too, and gets `warning.dollar_sign`.
    """
    if "{{" not in text:
        return literal(text, 0, len(text))
    pieces, unclosed = _pieces(text)
    match pieces, unclosed:
        case [Tag() as tag], None if not is_block_tag(tag):
            return _expression(tag.source, 2, env)
        case [], Problem() as problem:
            return failed(0, len(text), problem)
    checked = _text(text, pieces, unclosed, Template(env, has_blocks=False, escape_html=False))
    habits: tuple[Problem, ...] = ()
    if len(pieces) == 2 and pieces[0] == "$":
        message = "The `$` of `${{` is not Workfile syntax: it becomes part of the text."
        help = "Remove it. If it is a dollar sign, write {{ '$' }} to say so."
        habits = (Problem(DOLLAR_SIGN, message, 0, 3, help),)
    if checked.problems:
        # The author may not have meant a string at all.
        return failed(0, len(text), *habits, *checked.problems)
    return replace(checked, problems=habits) if habits else checked


def check_template(text: str, env: Environment, escape_html: bool = False) -> Checked:
    """An interpolation that may also hold `#if` and `#each` blocks. Its type is always `string`."""
    return _text(text, *_pieces(text), Template(env, has_blocks=True, escape_html=escape_html))


def _expression(source: str, offset: int, env: Environment) -> Checked:
    problems: list[Problem] = []
    checked = infer_source(source, offset, env, problems)
    return replace(checked, problems=_in_order(problems)) if problems else checked


def _pieces(text: str) -> tuple[list[str | Tag], Problem | None]:
    pieces: list[str | Tag] = []
    try:
        for piece in split_tags(text):
            pieces.append(piece)
    except Malformed as error:
        return pieces, error.problem
    return pieces, None


def _text(text: str, pieces: list[str | Tag], unclosed: Problem | None, template: Template) -> Checked:
    stopped = unclosed
    try:
        expr = template.build(pieces)
    except Malformed as error:
        expr, stopped = Apply("text", ()), unclosed or error.problem
    if isinstance(expr, Const) and expr.value != text:
        # Only what the author wrote as a literal may be read as an enum member or a time.
        expr = Apply("text", (expr,))
    problems = _in_order(template.problems + ([stopped] if stopped else []))
    return Checked(expr, types.STRING, problems, end=len(text))


def _in_order(problems: list[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(dict.fromkeys(problems), key=lambda problem: problem.start))
