"""Keeping an action's secrets secret in the events that it publishes."""

from workfile_celery.plan.values import Secret, Value, equal
from workfile_celery.runtime.scrubbing import Scrubber


def payload_with_secrets(payload: Value, arguments: Value, scrubber: Scrubber) -> Value:
    """Return the payload, in which whatever repeats a secret among the arguments is one.

    The scrubber passes over a number as short as a card's check digits, which could be there by chance.
    It is not chance where an argument has it in the same place, as that of `event.emit` does.
    """
    payload = scrubber.data(payload)
    for argument in arguments.values() if scrubber and type(arguments) is dict else ():
        payload = _marked_like(payload, argument, is_secret=False)
    return payload


def _marked_like(value: Value, model: Value, *, is_secret: bool) -> Value:
    if type(model) is Secret:
        model, is_secret = model.value, True
    if type(value) is dict and type(model) is dict:
        return {
            name: _marked_like(part, model.get(name), is_secret=is_secret) for name, part in value.items()
        }
    if type(value) is list and type(model) is list and len(value) == len(model):
        return [_marked_like(*pair, is_secret=is_secret) for pair in zip(value, model, strict=True)]
    is_scalar = isinstance(value, str | int | float) and type(value) is not bool
    return Secret(value) if is_secret and is_scalar and equal(value, model) else value
