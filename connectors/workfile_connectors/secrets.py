"""The deployment's secrets, for workflows that read them by name, as `$secrets` does."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from workfile_celery.sdk import SENSITIVE, Connector, Context


@dataclass(frozen=True)
class Secrets:
    """- `values`: Each secret by its name. Any part may be `{env = "NAME"}` or `{file = "path"}`."""

    values: dict[str, Any] = field(default_factory=dict, repr=False)


secrets = Connector("secrets", version="1.0.0", description=__doc__, connection=Secrets)


@secrets.action(effect="read")
def read(ctx: Context, names: list[str]) -> dict[str, Annotated[Any, SENSITIVE]]:
    """The secrets of these names, without any that the deployment lacks."""
    values = ctx.connection.values
    return {name: values[name] for name in names if name in values}
