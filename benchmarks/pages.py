"""The connector of `large_values`."""

import os
from typing import Any

from workfile_celery.sdk import Connector, Context

pages = Connector("pages", version="1.0.0")


@pages.action(effect="read")
def get(ctx: Context, size: int) -> str:
    """Random, so that no two results are alike."""
    return os.urandom(size // 2).hex()


@pages.action(effect="read")
def echo(ctx: Context, value: Any) -> Any:
    return value
