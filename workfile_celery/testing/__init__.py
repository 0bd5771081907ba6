"""Testing workflows on the real engine, with mocked actions and a virtual clock, and without Redis.

`reading` makes `cases` of a test file, `playing` takes one through a `stage`, and `judging` compares what
happened with what was expected. `suite` does that for files, and `pytest_plugin` for pytest.
`real` calls the actions that a test chooses, and `fleet` puts a stage behind every client.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workfile_celery.testing.files import make_file, read_file
    from workfile_celery.testing.results import Result, Started
    from workfile_celery.testing.tester import Tester

__all__ = ["Result", "Started", "Tester", "make_file", "read_file"]


def __getattr__(name: str) -> Any:
    # Lazily, because pytest imports this package in every project that has it installed.
    if name in ("make_file", "read_file"):
        from workfile_celery.testing import files

        return getattr(files, name)
    if name in __all__:
        from workfile_celery.testing import tester

        return getattr(tester, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
