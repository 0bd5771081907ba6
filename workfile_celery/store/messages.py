"""Celery protocol 2 messages, ready for a script to push onto the broker's list.

Publishing from the script that records the work is atomic, and costs far less than Celery's own publish.
A message is only a hint, and carries identifiers only.
"""

import hashlib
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


def attempt_key(path: str, attempt: int) -> str:
    return f"{path}#{attempt}"


def task_id(run: str, path: str, attempt: int) -> str:
    """Return the id that Flower shows for an attempt."""
    return f"{run}-{hashlib.sha256(path.encode()).hexdigest()[:12]}-{attempt}"


def attempt_message(ref: AttemptRef, queue: str) -> bytes:
    shown = f"workflow={ref.workflow!r}, step={ref.step!r}, attempt={ref.attempt}"
    id = task_id(ref.run, ref.step, ref.attempt)
    return envelope(ATTEMPT_TASK, id, queue, ref, shown, root_id=ref.run, shown_name=ref.action)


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
