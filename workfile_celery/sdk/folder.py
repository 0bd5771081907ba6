"""Where a relative path in a connection starts."""

import os
from pathlib import Path


def project_folder() -> Path:
    """The nearest folder at or above the working directory that holds workfile.toml, or else that one."""
    start = Path.cwd()
    return next((f for f in (start, *start.parents) if os.path.lexists(f / "workfile.toml")), start)
