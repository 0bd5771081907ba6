"""The rules of Serverless Workflow that apply while a run goes on. An expression's source names one."""

import hashlib
from collections.abc import Callable
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.expressions.languages import Function, over_secrets
from workfile_celery.expressions.languages.serverless import (
    commands,
    durations,
    events,
    lifecycle,
    problems,
    texts,
)
from workfile_celery.plan import times
from workfile_celery.plan.typed import untyped
from workfile_celery.plan.values import WITHHELD, Fault, Secret, Value, ValueWithheld


def truth(value: Value) -> Value:
    plain = value.value if type(value) is Secret else value
    return plain if plain is WITHHELD else plain is not None and plain is not False


def secret(value: Value, name: str) -> Value:
    if value is None:
        raise Fault(f"This deployment has no secret {name}.", "secret.missing")
    return value


def forbidden_secret(name: str) -> Value:
    raise Fault(f"The definition's use.secrets does not list {name}.", "secret.missing")


def moment(at: int | str) -> Value:
    """`at` is a timestamp, or milliseconds since the epoch."""
    at_ms = at if isinstance(at, int) else times.epoch_ms(times.parse_timestamp(at))
    return {"iso8601": times.timestamp_at(at_ms), "epoch": {"seconds": at_ms // 1000, "milliseconds": at_ms}}


def retry_pause(
    delay: str, backoff: str, retries: int, least: str, most: str, seed: Value, asked_ms: int = 0
) -> int:
    """Milliseconds before the next retry. Jitter comes of the seed, so that a replay gives the same."""
    factor = {"constant": 1, "linear": retries + 1, "exponential": 2 ** min(retries, 64)}[backoff]
    low, high = sorted((durations.to_ms(least), durations.to_ms(most)))
    chance = int.from_bytes(hashlib.sha256(repr(seed).encode()).digest()[:8])
    pause_ms = durations.to_ms(delay) * factor + low + chance % (high - low + 1)
    return min(max(pause_ms, asked_ms), durations.LONGEST_MS)


# These move secrets about without looking inside, or give only a truth.
_SHALLOW: Final[dict[str, Callable[..., Value]]] = {
    "truth": truth,
    "secret": secret,
    "forbidden_secret": forbidden_secret,
    "problem": problems.problem,
    "is_problem": problems.is_problem,
    "respelled": problems.respelled,
    "asked_pause_ms": problems.asked_pause_ms,
    "lifecycle": lifecycle.lifecycle,
    "envelope": events.envelope,
}
_PLAIN: Final[dict[str, Callable[..., Value]]] = {
    "duration": durations.duration,
    "milliseconds": durations.to_ms,
    "from_milliseconds": durations.from_ms,
    "moment": moment,
    "retry_pause": retry_pause,
    "attribute_matches": events.attribute_matches,
    "attribute_is": events.attribute_is,
    "correlates": events.correlates,
    "text": texts.text,
    "texts": texts.texts,
    "named_texts": texts.named_texts,
    "uri_part": texts.uri_part,
    "resolved_uri": texts.resolved_uri,
    "with_arguments": commands.with_arguments,
    "event_data": events.raw_data,
}


def prepare(source: str, cost_limit: int) -> Function:
    function = _SHALLOW.get(source) or _PLAIN.get(source)
    if function is None:
        raise WorkfileError("unsupported.feature", f"This release does not know the function {source}.")

    def run(arguments: dict[str, Value]) -> Value:
        try:
            return WITHHELD if any(v is WITHHELD for v in arguments.values()) else function(**arguments)
        except ValueWithheld:
            return WITHHELD

    return run if source in _SHALLOW else over_secrets(lambda arguments: run(untyped(arguments)))
