"""Libraries that come with an extra of the distribution."""

from importlib.util import find_spec

from workfile_celery.sdk import ActionError


def require(connector: str, module: str, extra: str) -> None:
    if find_spec(module) is None:
        advice = f"On each worker, run: pip install 'workfile-celery[{extra}]'"
        raise ActionError(f"{connector}.not_installed", f"{connector} needs the package {module}. {advice}")
