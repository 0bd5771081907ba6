"""An action's default retry policy, in the words that a Workfile uses for it."""

from datetime import timedelta
from typing import Literal, TypedDict

from workfile_celery.plan import times
from workfile_celery.plan.manifest import RetryPolicy
from workfile_celery.sdk.errors import DeclarationError


class Retry(TypedDict, total=False):
    """A duration is a `timedelta`, or text such as "30s"."""

    attempts: int
    backoff: Literal["none", "fixed", "exponential"]
    initial: timedelta | str
    max: timedelta | str
    honor_retry_after: bool


def retry_policy(retry: Retry) -> RetryPolicy:
    keys = list(Retry.__annotations__)
    if not isinstance(retry, dict) or not set(retry) <= set(keys):
        raise DeclarationError(f"retry must be a dict whose keys are among {', '.join(keys)}")
    policy = RetryPolicy(
        attempts=retry.get("attempts", 1),
        backoff=retry.get("backoff", "none"),
        initial_ms=_duration_ms("initial", retry.get("initial")),
        max_ms=_duration_ms("max", retry.get("max")),
        honor_retry_after=retry.get("honor_retry_after", False),
    )
    if type(policy.attempts) is not int or policy.attempts < 1:
        raise DeclarationError("retry.attempts must be a positive integer")
    if policy.backoff not in ("none", "fixed", "exponential"):
        raise DeclarationError("retry.backoff must be none, fixed or exponential")
    if type(policy.honor_retry_after) is not bool:
        raise DeclarationError("retry.honor_retry_after must be True or False")
    if policy.backoff != "none" and None in (policy.initial_ms, policy.max_ms):
        raise DeclarationError(f"retry with {policy.backoff} backoff needs both initial and max")
    if policy.honor_retry_after and policy.max_ms is None:
        raise DeclarationError("retry with honor_retry_after needs max")
    return policy


def _duration_ms(key: str, given: timedelta | str | None) -> int | None:
    if given is None:
        return None
    try:
        span = times.parse_duration(given) if isinstance(given, str) else given
    except ValueError as error:
        raise DeclarationError(f"retry.{key} is not a duration: {error}") from None
    if not isinstance(span, timedelta) or span < timedelta(0):
        raise DeclarationError(f'retry.{key} must be a duration that is not negative, such as "30s"')
    return times.to_ms(span)
