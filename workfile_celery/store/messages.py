"""Celery protocol 2 messages, ready for a script to push onto the broker's list.

Publishing from the script that records the work is atomic, and costs far less than Celery's own publish.
A message is only a hint, and carries identifiers only.
"""

import functools
import hashlib
from collections.abc import Mapping
from typing import Final

import msgspec

from workfile_celery.plan.record import Record

ATTEMPT_TASK: Final = "workfile.attempt"
DECIDE_TASK: Final = "workfile.decide"
ADMIT_TASK: Final = "workfile.admit"
POLL_TASK: Final = "workfile.poll"
DEFAULT_QUEUE: Final = "default"
# Deciding has a queue of its own, so that a backlog of actions does not delay it.
CONTROL_QUEUE: Final = "control"
# Polls and checks on existing tasks run the team's code, so they stay out of the deciders' way.
POLLS_QUEUE: Final = "control.polls"


class AttemptRef(Record, frozen=True):
    """Enough for a worker to know, before it claims an attempt, whether it can run it."""

    run: str
    workflow: str
    step: str
    attempt: int
    digest: str
    action: str
    connection: str | None = None

    @property
    def connector(self) -> str:
        return self.action.partition(".")[0]

    @property
    def key(self) -> str:
        return attempt_key(self.step, self.attempt)

    @property
    def kind(self) -> str:
        """A digest of all that decides whether a worker can run it."""
        return _kind(self.workflow, self.digest, self.action, self.connection)


@functools.lru_cache(maxsize=4096)
def _kind(*parts: str | None) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


def attempt_key(path: str, attempt: int) -> str:
    return f"{path}#{attempt}"


def task_id(run: str, path: str, attempt: int) -> str:
    """Return the id that Flower shows for an attempt."""
    return f"{run}-{hashlib.sha256(path.encode()).hexdigest()[:12]}-{attempt}"


def shown_keywords(ref: AttemptRef) -> str:
    return f"workflow={ref.workflow!r}, step={ref.step!r}, attempt={ref.attempt}"


def attempt_message(ref: AttemptRef, queue: str) -> bytes:
    """Return the message, led by what include/hand_off.lua reads of it. Celery ignores those members."""
    id = task_id(ref.run, ref.step, ref.attempt)
    celerys = envelope(ATTEMPT_TASK, id, queue, ref, shown_keywords(ref), ref.run, ref.action)
    return msgspec.json.encode({"kind": ref.kind, "ticket": f"{ref.run}|{ref.key}"})[:-1] + b"," + celerys[1:]


def attempt_in(message: bytes) -> AttemptRef:
    _, keywords, _ = msgspec.json.decode(msgspec.json.decode(message)["body"])
    return attempt_of(keywords)


def attempt_of(keywords: Mapping[str, object]) -> AttemptRef:
    """Return the attempt that a task's keywords name. A later release may have added more."""
    known = {name: keywords[name] for name in AttemptRef.__struct_fields__ if name in keywords}
    return msgspec.convert(known, AttemptRef)


def decide_template() -> bytes:
    """Return the message that asks for a decider. Lua fills in `@RUN@` and `@NOW@`."""
    return envelope(
        DECIDE_TASK, "@RUN@-decide-@NOW@", CONTROL_QUEUE, {"run": "@RUN@"}, "run='@RUN@'", "@RUN@"
    )


def admit_template(workflow_id: str, workflow: str) -> str:
    """Return the message that asks a worker to admit what waits. Lua fills in `@NOW@`."""
    shown = f"workflow={workflow!r}"
    return envelope(
        ADMIT_TASK, f"{workflow_id}-admit-@NOW@", CONTROL_QUEUE, {"workflow_id": workflow_id}, shown
    ).decode()


def poll_template(source: str, workflow: str) -> str:
    """Return the message that asks a worker to poll. Lua fills in `@NOW@`."""
    shown = f"workflow={workflow!r}"
    return envelope(POLL_TASK, f"{source}-poll-@NOW@", CONTROL_QUEUE, {"source": source}, shown).decode()


def envelope(
    task: str,
    id: str,
    queue: str,
    keywords: object,
    shown: str,
    root_id: str | None = None,
    shown_name: str | None = None,
) -> bytes:
    return msgspec.json.encode(
        {
            "body": msgspec.json.encode(((), keywords, None)).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": {
                "lang": "py",
                "task": task,
                "shadow": shown_name,
                "id": id,
                "root_id": root_id,
                "argsrepr": "()",
                "kwargsrepr": shown,
                "ignore_result": True,
            },
            "properties": {
                "correlation_id": id,
                "delivery_tag": id,
                "delivery_info": {"exchange": "", "routing_key": queue},
            },
        }
    )
