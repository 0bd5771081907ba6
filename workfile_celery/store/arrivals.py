"""Keeping the items of a poll of any size, all together with its cursor; see lua/include/arrivals.lua."""

import uuid
from collections.abc import Sequence
from typing import Final

from workfile_celery.store.admit import Advance, Instruction, Staged, Verdict, admit, in_pieces
from workfile_celery.store.blobs import pins
from workfile_celery.store.deployments import Deployment
from workfile_celery.store.store import Store

# From the latest piece. Until then, what a lost worker has staged takes up memory.
_STAGED_MS: Final = 60_000


def keep_polled(
    store: Store, deployment: Deployment, instructions: Sequence[Instruction], source: Advance
) -> Verdict:
    """Do as `admit` does, in as many scripts as it takes. No instruction may start a run or join a group."""
    pieces = list(in_pieces(instructions, _size_of))
    if len(pieces) <= 1 and (verdict := admit(store, deployment, instructions, source=source)) != "behind":
        return verdict
    pins.leave()
    staged = Staged(uuid.uuid4().hex, len(pieces), len(instructions))
    try:
        for number, piece in enumerate(pieces, start=1):
            reply = store.script(
                "stage_poll",
                workflow_id=deployment.id,
                token=staged.token,
                number=number,
                instructions=piece,
                ttl_ms=_STAGED_MS,
            )
            if reply == b"full":
                return "full"
        return admit(store, deployment, [], source=source, staged=staged)
    finally:
        # Pieces that were accepted have another key by now. Others may be what has filled Redis.
        store.command("UNLINK", store.keys("staged_poll", staged.token))


def _size_of(instruction: Instruction) -> int:
    packed = instruction.keep or instruction.letter
    return len(packed.data) + len(packed.sealed) if packed else 0
