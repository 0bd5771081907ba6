"""The key layout, written down once. Every key starts with `<namespace>:`; Lua gets these same names."""

from typing import Final

STORE_FORMAT: Final = 1

# Each `{}` is one argument.
LAYOUT: Final = {
    # A hash: format, workflow, digest, status, times, the last commit's number, the decider's lock, a note.
    "run": "run:{}",
    # A stream whose ids count from 0-1; see `records`.
    "journal": "run:{}:journal",
    # A hash from `path#attempt` to the attempt's state; see include/attempts.lua.
    "work": "run:{}:work",
    # A hash from a record's seal to its encrypted values. Deleted when the run ends.
    "secrets": "run:{}:secrets",
    "snapshot": "run:{}:snapshot",
    # A hash from step path to the open event wait.
    "waits": "run:{}:waits",
    # Events addressed to the run: a hash by event number, and an index like `event_index`.
    "inbox": "run:{}:inbox",
    "inbox_index": "run:{}:inbox:index",
    # The numbers of the events that the run has taken, and for each index the stretch known to be taken.
    "taken": "run:{}:taken",
    "skips": "run:{}:skips",
    # Sorted sets of run ids, by time of creation.
    "runs": "runs",
    "runs_of_workflow": "runs:workflow:{}",
    "runs_with_status": "runs:status:{}",
    "idempotency": "idempotency:{}",
    # A plan's canonical JSON, and a hash that counts the runs and deployments that need each plan.
    "plan": "plan:{}",
    "plan_users": "plan-users",
    # A sorted set of `kind|subject|detail` by time; see tick.lua.
    "due": "due",
    # A sorted set of `run|path#attempt` by expiry.
    "leases": "leases",
    # The broker's list for a queue; a sorted set of the messages not yet picked up; the set of queues.
    "queue": "celery:{}",
    "sent": "sent:{}",
    "queues": "queues",
    # A broadcast event by number; the last number given; a seen event id.
    "event": "event:{}",
    "event_counter": "event-counter",
    "event_id": "event-id:{}",
    # Lexical sorted sets of `fingerprint|number` and `fingerprint|run|path`.
    "event_index": "event-index",
    "wait_index": "wait-index",
    # For an event name, the set of ways that plans match it; and those whose older events are indexed too.
    "event_shapes": "event-shapes:{}",
    "indexed_shapes": "indexed-shapes",
}


class Keys:
    def __init__(self, namespace: str) -> None:
        self.prefix = f"{namespace}:"

    def __call__(self, name: str, *arguments: object) -> str:
        return self.prefix + LAYOUT[name].format(*arguments)

    def as_lua(self, name: str) -> str:
        """The definition of `keys.<name>`: a string, or a function of the key's arguments."""
        first, *rest = (self.prefix + LAYOUT[name]).split("{}")
        if not rest:
            return f"keys.{name} = '{first}'"
        parameters = ", ".join(f"a{index}" for index in range(len(rest)))
        joined = "".join(f" .. a{index} .. '{text}'" for index, text in enumerate(rest))
        return f"function keys.{name}({parameters}) return '{first}'{joined} end"
