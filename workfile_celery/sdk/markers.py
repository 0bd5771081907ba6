"""What `Annotated` can say about a field, beyond its type."""

import enum
from dataclasses import dataclass
from typing import Final

from workfile_celery.plan import types


class Marker(enum.Enum):
    SENSITIVE = enum.auto()
    LITERAL = enum.auto()
    AS_JSON = enum.auto()


@dataclass(frozen=True)
class Region:
    """`Annotated[Any, Region("name")]` is `json`, until a connection's `overlay` gives it a schema."""

    name: str


# `Annotated[str, SENSITIVE]` is withheld from history, logs and messages.
SENSITIVE: Final = Marker.SENSITIVE
# `Annotated[str, LITERAL]` is a parameter that a workflow must write without expressions.
LITERAL: Final = Marker.LITERAL
# `Annotated[Any, AS_JSON]` is given JSON and no more: a decimal, a date or the like comes as its text.
AS_JSON: Final = Marker.AS_JSON
# `Annotated[Any, SCHEMA_REGION]` takes its type from the `schema` argument, which the SDK adds.
SCHEMA_REGION: Final = Region(types.SCHEMA_REGION)
