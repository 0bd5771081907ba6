"""The connector that sends the entries' tasks, and each entry's step.

A task is declared with `Connector.task`, and its arguments go in the Workfile, if a trial shows that it then
gets the very same ones. Otherwise an action of its own sends it with its arguments written in Python.
"""

import inspect
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from celery.beat import BeatLazyFunc
from kombu.utils import json

from workfile_celery.authoring.beat_import.entries import CannotCarry, Entry
from workfile_celery.authoring.beat_import.literals import NoSpelling, as_key, as_python, as_yaml, quoted
from workfile_celery.formats.compiler import compile_source
from workfile_celery.plan import nodes
from workfile_celery.plan.conform import Mismatch
from workfile_celery.plan.values import Fault, reveal
from workfile_celery.project import Project
from workfile_celery.project.catalog import ProjectCatalog
from workfile_celery.project.registry import Registry
from workfile_celery.project.toml import TomlFile
from workfile_celery.runtime.programs import prepare
from workfile_celery.sdk import ActionError, Connector
from workfile_celery.sdk.connector import Declarations, declarations_of
from workfile_celery.sdk.tasks import ExistingTask


def free_name(wanted: str, taken: Container[str], otherwise: str) -> str:
    """Return a name that suits a file, a workflow and an action alike, and is not taken."""
    words = re.sub(r"[^a-z0-9]+", "_", wanted.lower()).lstrip("_0123456789")[:56].rstrip("_")
    name = stem = words or otherwise
    number = 1
    while name in taken:
        name = f"{stem}_{(number := number + 1)}"
    return name


@dataclass(frozen=True)
class _Call:
    args: list[Any]
    kwargs: dict[str, Any]


class Sender:
    """Gathers the source of a connector named `name`."""

    def __init__(self, app: Any, project: Project, name: str) -> None:
        self._app, self._project, self._name = app, project, name
        self._modules: set[str] = set()
        self._declarations: dict[str, str] = {}
        self._functions: dict[str, str] = {}
        self._declared: dict[tuple[str, str], str] = {}

    def steps_for(self, entry: Entry, workflow: str) -> str:
        """Return the `steps` of the entry's Workfile, and add the action that they use."""
        task, modules = self._app.tasks.get(entry.task), set[str]()
        call = self._as_received(entry, task)
        options = as_python(entry.options, modules)
        taken = self._declarations.keys() | self._functions.keys()
        action = self._declared.get((entry.task, options))
        action = action or free_name(entry.task.rpartition(".")[2], taken, "task")
        if steps := self._declared_steps(entry, task, call, action):
            self._declared[entry.task, options] = action
            given = f", options={options}" if entry.options else ""
            line = f'beat.task({quoted(entry.task)}, app=app, name="{action}", wait=False{given})\n'
            self._declarations[action] = line
        else:
            action = free_name(workflow, taken, "task")
            steps = self._steps(action, {})
            self._functions[action] = (
                f'@beat.action(name="{action}")\n'
                f"def send_{action}(ctx: Context) -> str:\n"
                f"    args = {as_python(call.args, modules)}\n"
                f"    kwargs = {as_python(call.kwargs, modules)}\n"
                f"    options = {options}\n"
                f"    return app.signature({quoted(entry.task)}, args, kwargs).apply_async(**options).id\n"
            )
        self._modules |= modules
        return steps

    def source(self, app_import: str) -> str:
        parts = [
            '"""The tasks that the beat entries sent. They run on the app\'s own workers, as before."""\n',
            "".join(f"import {module}\n" for module in sorted(self._modules)),
            f"from workfile_celery.sdk import Connector{', Context' * bool(self._functions)}\n",
            app_import,
            "# As Celery's beat does, so that each task is sent with its own queue and other options.\n"
            "app.loader.import_default_modules()\n",
            f'beat = Connector("{self._name}", version="1.0.0")\n' + "".join(self._declarations.values()),
            *(f"\n{function}" for function in self._functions.values()),
        ]
        return "\n".join(filter(None, parts))

    def _as_received(self, entry: Entry, task: Any) -> _Call:
        """Under JSON a tuple arrives as a list, and a key as text."""
        if any(isinstance(value, BeatLazyFunc) for value in (*entry.args, *entry.kwargs.values())):
            raise CannotCarry("A BeatLazyFunc computes an argument each time. Compute it in a step instead.")
        call, own = _Call(entry.args, entry.kwargs), getattr(task, "serializer", None)
        try:
            if (entry.options.get("serializer") or own or self._app.conf.task_serializer) == "json":
                call = _Call(*json.loads(json.dumps([entry.args, entry.kwargs])))  # type: ignore[no-untyped-call]
            _by_name(task, call)
        except (TypeError, ValueError) as error:
            raise CannotCarry(f"Celery's beat could not send it either: {error}.") from None
        return call

    def _steps(self, action: str, arguments: dict[str, Any]) -> str:
        lines = "".join(f"\n        {as_key(name)}: {as_yaml(value)}" for name, value in arguments.items())
        return f"steps:\n  - send:\n      {self._name}.{action}:{lines or ' {}'}\n"

    def _declared_steps(self, entry: Entry, task: Any, call: _Call, name: str) -> str | None:
        wanted, trial = _by_name(task, call), Connector(self._name)
        if wanted is None:
            return None
        try:
            trial.task(entry.task, app=self._app, name=name, wait=False, options=entry.options)
            steps = self._steps(name, wanted)
            sent = self._sent_by(steps, declarations_of(trial))
            return steps if sent and _is_same(_by_name(task, sent), wanted) else None
        except (TypeError, NoSpelling, Mismatch, Fault, ActionError):
            # TypeError is that of a declaration, as for a parameter whose type a workflow does not have.
            return None

    def _sent_by(self, steps: str, trial: Declarations) -> _Call | None:
        """Compile the steps, and follow their arguments as far as a worker would hand them to Celery."""
        catalog = ProjectCatalog(self._project.root, _Only(trial), {})
        report = compile_source(steps, Path("trial.yaml"), catalog, self._project.limits)
        if report.plan is None or report.diagnostics:
            return None
        [action], program = trial.actions.values(), prepare(report.plan, None)
        [step] = (node for node in nodes.walk(report.plan.workflow.body) if isinstance(node, nodes.Action))
        arguments = program.arguments_conformer(action.manifest.input)(program.expression(step.arguments)({}))
        assert isinstance(action.function, ExistingTask)
        args, kwargs = action.function.arguments(action.inputs.keywords(reveal(arguments)))
        return _Call([*args], kwargs)


class _Only(Registry):
    def __init__(self, connector: Declarations) -> None:
        super().__init__(TomlFile(Path(), "", {}), (), None)
        self._connector = connector

    def find(self, name: str) -> Declarations | None:
        return self._connector if name == self._connector.name else None


def _by_name(task: Any, call: _Call) -> dict[str, Any] | None:
    """Return the arguments as a step gives them, or None if they have no distinct names."""
    if task is None:
        return None if call.args else call.kwargs
    signature = inspect.signature(task.run)
    named: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for name, value in signature.bind(*call.args, **call.kwargs).arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            extra = value
        else:
            named[name] = list(value) if kind is inspect.Parameter.VAR_POSITIONAL else value
    return None if named.keys() & extra.keys() else named | extra


def _is_same(one: Any, other: Any) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and from True, and one time zone from another."""
    if type(one) is not type(other):
        return False
    if type(one) is dict:
        return one.keys() == other.keys() and all(_is_same(part, other[key]) for key, part in one.items())
    if type(one) is list:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return repr(one) == repr(other)
