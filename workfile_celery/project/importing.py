"""Importing connectors, with failures reported by file, line and cause."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from workfile_celery.errors import WorkfileError
from workfile_celery.project.own_loggers import enable_own_loggers
from workfile_celery.project.settings import django_settings_module
from workfile_celery.project.toml import TomlFile
from workfile_celery.sdk import Connector
from workfile_celery.sdk.errors import DeclarationError

CODE = "project.connector"
_DJANGO_NOT_SET_UP = ("AppRegistryNotReady", "ImproperlyConfigured")
_DJANGO_ADVICE = (
    "To have Django set up first, set DJANGO_SETTINGS_MODULE, or name the Celery app that sets it "
    'in workfile.toml, as in celery_app = "saas.celery:app".'
)
# They import the team's code for us, and a line of theirs tells nobody what to change.
_LOADERS = ("celery", "kombu", "django")
_OWN_PACKAGE = Path(__file__).parents[1]


def make_importable(root: Path) -> None:
    # Last, so that a project's email.py or http.py cannot take the place of Python's own.
    sys.path.extend(str(folder) for folder in _import_folders(root) if str(folder) not in sys.path)
    importlib.invalidate_caches()


def _import_folders(root: Path) -> list[Path]:
    """The project's folder, and its `src` unless that is a package itself."""
    source = root / "src"
    return [root, source] if source.is_dir() and not (source / "__init__.py").exists() else [root]


def import_connectors(file: TomlFile, entry: str) -> list[Connector]:
    """The connectors in one entry of `connectors`, which is a file of the project or a module."""
    root = file.path.parent
    make_importable(root)
    is_file = entry.endswith(".py")
    if is_file and not (root / entry).is_file():
        raise file.fault(("connectors",), f"The connector file {entry} does not exist.", CODE)
    if not is_file and not all(part.isidentifier() for part in entry.split(".")):
        raise file.fault(("connectors",), f"{entry} is neither a .py file nor the name of a module.", CODE)
    with reporting_failure(entry, root):
        module = _import_file(root, entry) if is_file else _import_module(entry)
    if module is None:
        raise file.fault(("connectors",), f"There is no module {entry} in the project or installed.", CODE)
    connectors = [value for value in vars(module).values() if isinstance(value, Connector)]
    if not connectors:
        example = 'shop = Connector("shop", version="1.0.0")'
        raise file.fault(("connectors",), f"{entry} defines no connector, as `{example}` would.", CODE)
    return connectors


def _import_module(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _import_file(root: Path, entry: str) -> ModuleType:
    """Under its ordinary name if it has one, so that the project's other modules share it."""
    path = (root / entry).resolve()
    module = (root / entry).with_suffix("")
    for folder in filter(module.parent.is_relative_to, reversed(_import_folders(root))):
        parts = module.relative_to(folder).parts
        if all(map(str.isidentifier, parts)) and _is_found_in(folder, parts[0], package=len(parts) > 1):
            return importlib.import_module(".".join(parts))
    name = "workfile_project_" + hashlib.sha256(bytes(path)).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_found_in(root: Path, top_name: str, *, package: bool) -> bool:
    try:
        spec = importlib.util.find_spec(top_name)
    except ValueError:  # The name of a loaded module that has no spec, such as __main__.
        return False
    if spec is None:
        return False
    if package:
        return {Path(place).resolve() for place in spec.submodule_search_locations or ()} == {root / top_name}
    return spec.origin is not None and Path(spec.origin).resolve() == (root / f"{top_name}.py").resolve()


@contextmanager
def reporting_failure(subject: str, root: Path, failed_to: str = "cannot be imported") -> Iterator[None]:
    """Run a connector's code. What it prints goes to stderr, because stdout is for results."""
    django_is_named = bool(django_settings_module())
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        if not isinstance(error, DeclarationError):
            cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
        if type(error).__name__ in _DJANGO_NOT_SET_UP and not django_is_named:
            cause += f" {_DJANGO_ADVICE}"
        raise WorkfileError(CODE, f"{_place(error, root)}{subject} {failed_to}: {cause}") from None
    finally:
        enable_own_loggers()


def _place(error: BaseException, root: Path) -> str:
    """The innermost line of the project that led to the error, or else the first that is not ours."""
    places: list[tuple[str, int | None]] = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LOADERS
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    theirs = [
        (Path(name), line)
        for name, line in places
        if not name.startswith("<")
        and not Path(name).is_relative_to(_OWN_PACKAGE)
        and not {"importlib", "contextlib.py"} & set(Path(name).parts)
    ]
    in_project = [
        place for place in theirs if place[0].is_relative_to(root) and "site-packages" not in place[0].parts
    ]
    for path, line in in_project[-1:] or theirs[:1]:
        return f"{path}:{line}: " if line else f"{path}: "
    return ""
