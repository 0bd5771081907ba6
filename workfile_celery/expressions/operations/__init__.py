"""The plan's operations on plain values. Each takes a `Meter`, then its operands, and checks them itself.

No message quotes an operand, since any may be sensitive.
"""

from collections.abc import Callable
from typing import Final, TypeAlias

from workfile_celery.expressions.operations import (
    arithmetic,
    calendar,
    comparison,
    containers,
    conversion,
    lenient,
    strings,
)
from workfile_celery.plan.values import Value

Operation: TypeAlias = Callable[..., Value]

OPERATIONS: Final[dict[str, Operation]] = {
    **arithmetic.OPERATIONS,
    **calendar.OPERATIONS,
    **comparison.OPERATIONS,
    **containers.OPERATIONS,
    **conversion.OPERATIONS,
    **lenient.OPERATIONS,
    **strings.OPERATIONS,
}
