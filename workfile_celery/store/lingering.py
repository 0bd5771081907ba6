"""An idle slot's short wait for its next attempt, which spares that the trip through the main process."""

from collections.abc import Callable
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.store import slots
from workfile_celery.store.slots import HandOff
from workfile_celery.store.store import Store, StoreUnavailable

_ASK_AGAIN_S: Final = 0.1


def linger(store: Store, hand_off: HandOff, wait_s: float, is_stopping: Callable[[], bool]) -> None:
    """Wait for a message on the offer's one queue, and be handed its attempt.

    A reply that is lost may have held a claim, so it is asked for until Redis answers or the worker stops.
    """
    [queue] = hand_off.offer.queues
    wait = ("BLMOVE", store.keys("queue", queue), store.keys("awaited", queue), "RIGHT", "RIGHT", wait_s)
    parameters: dict[str, object] = {"slot": hand_off.offer}
    sent_at = hand_off.monotonic()
    while True:
        gives_up = "gives_up" in parameters
        try:
            (_, *handed), is_replicated = store.once("linger", parameters, behind=None if gives_up else wait)
        except WorkfileError as refusal:
            if gives_up and (is_stopping() or not isinstance(refusal, StoreUnavailable)):
                return
            parameters["gives_up"] = True
            store.pause(_ASK_AGAIN_S if gives_up else 0)
        else:
            slots.take_reply(hand_off, handed, is_replicated, sent_at)
            return
