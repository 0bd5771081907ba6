"""Print the oldest version that pyproject.toml allows of each dependency, as constraints for pip."""

import re
import tomllib
from pathlib import Path

_LOWER_BOUND = re.compile(r"([\w.-]+)(?:\[\w+\])?>=([\d.]+)")
# The extra `server` needs a newer one than the core does.
_RAISED = ("idna",)
# Celery and redis-py bring these, and teams have them as old as those.
_INDIRECT = {"amqp": "5.1.1", "hiredis": "2.2.3"}


def oldest_versions() -> dict[str, str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = (each for extra in project["optional-dependencies"].values() for each in extra)
    bounds = filter(None, map(_LOWER_BOUND.match, [*project["dependencies"], *extras]))
    return _INDIRECT | {bound[1]: bound[2] for bound in bounds if bound[1] not in _RAISED}


if __name__ == "__main__":
    for name, version in oldest_versions().items():
        print(f"{name}=={version}")
