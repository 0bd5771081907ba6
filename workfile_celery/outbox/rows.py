"""A call as a row of a database."""

import re
import uuid
from datetime import UTC, datetime
from typing import Any, Final

from workfile_celery.client.deferred import Call, Emit, Start, Trigger
from workfile_celery.errors import WorkfileError
from workfile_celery.outbox.table import LONGEST_NAME, Row
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.types import JSON
from workfile_celery.plan.values import Fault, Secret, check_size, reveal
from workfile_celery.store.codec import Codec
from workfile_celery.store.keys import STORE_FORMAT
from workfile_celery.store.versioning import check_format

_KINDS: Final[dict[str, type[Call]]] = {"start": Start, "trigger": Trigger, "emit": Emit}
# PostgreSQL refuses NUL, and MySQL's utf8mb3 whatever takes four bytes.
_UNSTORABLE: Final = re.compile("[\0\ud800-\udfff\U00010000-\U0010ffff]")


def new_row(call: Call, batch: str, codec: Codec, limit_bytes: int) -> Row:
    """Return the call's row, or refuse values that no workflow could take.

    With a key the whole call is sealed, since only the plan in Redis knows which parts are sensitive.
    """
    _check_values(call, limit_bytes)
    packed = codec.pack(Secret(vars(call)) if codec.has_key else vars(call))
    name = storable(call.event if isinstance(call, Emit) else call.workflow)[:LONGEST_NAME]
    kind = type(call).__name__.lower()
    return Row(
        str(uuid.uuid4()), batch, STORE_FORMAT, kind, name, datetime.now(UTC), packed.data, packed.sealed
    )


def call_in(row: Row, codec: Codec) -> Call:
    """Raises if the row is a later release's, or is sealed with another key."""
    check_format(row.format, "The row")
    # Some drivers give a memoryview.
    return _KINDS[row.kind](**reveal(codec.unpack(bytes(row.data), Any, bytes(row.sealed))))


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def _check_values(call: Call, limit_bytes: int) -> None:
    code = {Start: "invocation.inputs", Trigger: "invocation.trigger", Emit: "event.invalid"}[type(call)]
    for name, value in vars(call).items():
        try:
            check_size(value, limit_bytes)
            conformer(JSON)(value)
        except Fault as fault:
            raise WorkfileError(code, f"{name}: {fault.message}") from None
        except Mismatch as mismatch:
            raise WorkfileError(code, mismatch.describe(name).rstrip(".") + ".") from None
