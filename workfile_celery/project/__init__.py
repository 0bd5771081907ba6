"""The project: workfile.toml, its connections, and the connectors that it can use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workfile_celery.project.project import Project, load_project

__all__ = ["Project", "load_project"]


def __getattr__(name: str) -> Any:
    # Lazily, so that reading `settings` loads nothing else.
    if name in __all__:
        from workfile_celery.project import project

        return getattr(project, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
