"""Which tests get a fleet in memory, and what a failed one is told of it. Its imports are lazy."""

import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import pytest

if TYPE_CHECKING:
    from workfile_celery.testing.fleet.library import Library
    from workfile_celery.testing.tester import Tester

_MARK: Final = "workfile_fleet"
_OPTION: Final = "workfile_intercept"
_SCOPES: Final = ("fixture", "django", "all")
# Those of pytest-django. Its other fixtures for the database or for requests use one of these.
_DJANGO_FIXTURES: Final = frozenset(
    {"db", "transactional_db", "live_server", "client", "async_client", "rf", "async_rf"}
)
_UNASKED: Final = (
    "Clients and outboxes used a fleet in memory in this test, which only the fixture `workfile` can move.\n"
    f"If the test means to use Redis, mark it @pytest.mark.{_MARK}.\n\n"
)

_TESTER: Final = pytest.StashKey["Tester"]()
_BLOCK: Final = pytest.StashKey[ExitStack]()
_LIBRARIES: Final = pytest.StashKey[dict[Path, "Library"]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "Which tests' workflow clients use a fleet in memory: " + ", ".join(_SCOPES)
    parser.addini(_OPTION, about, default="django")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARK}: the test's workflow clients and outboxes use a real Redis")
    if (given := config.getini(_OPTION)) not in _SCOPES:
        raise pytest.UsageError(f"{_OPTION} is one of {', '.join(_SCOPES)}, not {given!r}.")


@pytest.fixture
def workfile(request: pytest.FixtureRequest) -> "Tester":
    """Runs workflows without Redis, and takes the calls of every client. Paths are relative to the test."""
    return _tester(request.node)


def _tester(item: pytest.Item) -> "Tester":
    if _TESTER not in item.stash:
        from workfile_celery.testing.tester import Tester

        libraries = item.config.stash.setdefault(_LIBRARIES, {})
        item.stash[_TESTER] = tester = Tester(item.path.parent, libraries)
        if not item.get_closest_marker(_MARK):
            item.stash[_BLOCK] = block = ExitStack()
            block.enter_context(tester)
    return item.stash[_TESTER]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    # Here and not in a fixture, since other fixtures may start runs, and those of wider scope come first.
    scope, names = item.config.getini(_OPTION), getattr(item, "fixturenames", ())
    if scope == "all" or "workfile" in names or (scope == "django" and _is_django_test(item)):
        _tester(item)


# Wrappers of the older kind, since this is loaded into whichever pytest a project has.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Iterator[None]:
    yield
    if _TESTER in item.stash:
        item.stash.get(_BLOCK, ExitStack()).close()
        del item.stash[_TESTER]


def _is_django_test(item: pytest.Item) -> bool:
    conf, cases = sys.modules.get("django.conf"), sys.modules.get("django.test.testcases")
    if conf is None or not conf.settings.configured:
        return False
    owner = getattr(item, "cls", None)
    return bool(
        item.get_closest_marker("django_db")
        or _DJANGO_FIXTURES.intersection(getattr(item, "fixturenames", ()))
        or (cases and owner and issubclass(owner, cases.SimpleTestCase))
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and _TESTER in item.stash:
        text = item.stash[_TESTER].report()
        if text and "workfile" not in getattr(item, "fixturenames", ()):
            text = _UNASKED + text
        if text:
            report.sections.append(("Captured workflows", text))
