"""The files of an import. All of them are written, or none."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from workfile_celery.authoring.beat_import.entries import CannotCarry, Left, Reading, read_app
from workfile_celery.authoring.beat_import.literals import quoted
from workfile_celery.authoring.beat_import.sending import Sender, free_name
from workfile_celery.authoring.beat_import.timing import timing_of
from workfile_celery.authoring.scaffold import new_files
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.files import display
from workfile_celery.project import Project
from workfile_celery.project.project import CONFIG_FILE
from workfile_celery.project.workflow_files import check_file

_CONNECTOR_FILE: Final = "beat_tasks.py"
_PACE: Final = (
    "Intervals keep their pace, but count from the Unix epoch and not from the beat's start: "
    "1h fires on the hour, and 1d at midnight UTC."
)


@dataclass(frozen=True)
class Carried:
    entry: str
    workflow: str
    trigger: str
    config: dict[str, str]


@dataclass
class Imported:
    """`to_configure` has what a workfile.toml that was already there still needs, as instructions."""

    carried: list[Carried] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    to_configure: list[str] = field(default_factory=list)


def import_beat(project: Project, app_name: str, folder: Path) -> Imported:
    """Write a Workfile for each entry that can be carried over, their connector, and any workfile.toml."""
    root, connector_path = project.root, Path(os.path.realpath(folder), _CONNECTOR_FILE)
    if not connector_path.is_relative_to(root):
        raise WorkfileError("usage", f"--into must be a folder in the project, {display(root)}.")
    _refuse_taken([folder / _CONNECTOR_FILE])
    reading = read_app(app_name, root)
    listed = connector_path.relative_to(root).as_posix()
    # After an earlier import has been removed, workfile.toml may still list its file.
    rest = project.without_connectors(listed)
    sender = Sender(reading.app, rest, free_name("beat", rest.catalog.connector_names(), "beat"))
    done = Imported(left=reading.left, notes=reading.notes)
    texts = _workfiles(reading, sender, folder, _workflow_names(rest, folder), done)
    if not texts:
        return done
    spelt, app_import = _app_import(app_name, reading.app)
    texts[folder / _CONNECTOR_FILE] = sender.source(app_import)
    if not os.path.lexists(root / CONFIG_FILE):
        config = f"connectors = [{quoted(listed)}]\ncelery_app = {quoted(spelt)}\n"
        texts[Path(os.path.relpath(root / CONFIG_FILE))] = config
    elif rest is project:
        done.to_configure.append(f"Add {quoted(listed)} to `connectors` in {CONFIG_FILE}.")
    _refuse_taken([*texts])
    with new_files(folder) as write:
        for path, text in texts.items():
            write(path, text.encode())
    done.files = [*map(display, texts)]
    return done


def _workfiles(
    reading: Reading, sender: Sender, folder: Path, taken: set[str], done: Imported
) -> dict[Path, str]:
    texts = {}
    for entry in reading.entries:
        name = free_name(entry.name, taken, free_name(entry.task, (), "entry"))
        try:
            timing = timing_of(entry.schedule, reading.app.timezone)
            steps = sender.steps_for(entry, name)
        except CannotCarry as reason:
            done.left.append(Left(entry.name, str(reason)))
            continue
        taken.add(name)
        config = ", ".join(f"{key}: {quoted(value)}" for key, value in timing.config.items())
        texts[folder / f"{name}.yaml"] = (
            f"# From the beat entry {quoted(entry.name)}.\n"
            f"name: {quoted(name)}\n\non:\n  {timing.trigger}: {{{config}}}\n\n{steps}"
        )
        done.carried.append(Carried(entry.name, name, timing.trigger, timing.config))
        done.notes += [f"{entry.name}: {timing.note}"] if timing.note else []
    if any(each.trigger == "schedule.every" for each in done.carried):
        done.notes.append(_PACE)
    conf = reading.app.conf
    if texts and not (conf.timezone or conf.enable_utc):
        done.notes.append(f"The app goes by its machine's time zone, which here is {reading.app.timezone}.")
    return texts


def _workflow_names(project: Project, folder: Path) -> set[str]:
    """Deploying a namesake would replace a workflow. One that is in the way in `folder` is refused later."""
    names = set()
    for path in project.catalog.workflow_files():
        plan = check_file(project, path).plan
        name = plan.workflow.name if plan else path.stem
        if os.path.realpath(folder / f"{name}.yaml") != os.path.realpath(path):
            names.add(name)
    return names


def _app_import(name: str, app: Any) -> tuple[str, str]:
    """Return the app's name for `celery_app`, and the lines that bind it to `app`."""
    given = name.partition(":")[0]
    for module in (f"{given}.celery", given, given.rpartition(".")[0]):
        for attribute, value in getattr(sys.modules.get(module), "__dict__", {}).items():
            if value is app:
                alias = "" if attribute == "app" else " as app"
                return f"{module}:{attribute}", f"from {module} import {attribute}{alias}\n"
    return name, f"from celery.app.utils import find_app\n\napp = find_app({quoted(name)})\n"


def _refuse_taken(paths: list[Path]) -> None:
    if taken := [display(path) for path in paths if os.path.lexists(path)]:
        message = f"Nothing was written, for these are already there: {', '.join(taken)}."
        raise WorkfileError("project.exists", f"{message} Remove them, or name another folder with --into.")
