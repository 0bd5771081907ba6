"""An existing Celery task, read as an action: its name, its app, and what its signature says."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NoReturn

from msgspec import UNSET

from workfile_celery.sdk.errors import ActionError, DeclarationError
from workfile_celery.sdk.members import Member, signature_of
from workfile_celery.sdk.task_values import task_arguments

_Parameter = inspect.Parameter
# A worker sets these itself, so that an attempt is one message with one result.
_RESERVED: Final = frozenset(
    {"args", "kwargs", "task_id", "connection", "producer", "publisher", "retry", "retry_policy"}
    | {"add_to_parent", "chain", "chord", "group_id", "group_index"}
)


class ExistingTask:
    """It stands where an action has its function. A worker sends it, and never calls it.

    `task` is None if the app knows it by name alone. With `takes_any`, any argument is accepted.
    Unless it `is_apps_own`, the app may be one that only sends, with other settings than the task's workers.
    Unless it `waits`, the action's result is the task's id. `options` are Celery's, for each send.
    """

    def __init__(
        self, given: Any, app: Any, *, wait: bool = True, options: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(wait, bool):
            raise DeclarationError("wait must be True or False")
        self.waits, self.options = wait, _send_options({} if options is None else options, waits=wait)
        if app is not None and not hasattr(app, "send_task"):
            raise DeclarationError("app must be a Celery app")
        if isinstance(given, str) and given:
            self.name, self.app = given, _resolved(app if app is not None else _current_app())
            self.task = _resolved(self.app.tasks.get(given))
            self.is_apps_own = False
        elif hasattr(given, "apply_async") and hasattr(given, "run") and not isinstance(given, type):
            task = _resolved(given)
            self.name, self.app = task.name, _resolved(app if app is not None else task.app)
            self.task = _resolved(self.app.tasks.get(self.name, task))
            self.is_apps_own = self.task is task
        else:
            raise DeclarationError("it must be a Celery task, or a task's name")
        self.__name__ = self.name.rpartition(".")[2]
        self.__doc__ = getattr(self.task, "__doc__", None)
        signature = inspect.signature(self.task.run) if self.task is not None else None
        self._parameters = list(signature.parameters.values()) if signature else []
        self.takes_any = signature is None or any(p.kind is p.VAR_KEYWORD for p in self._parameters)
        self.returns_nothing = signature is not None and signature.return_annotation in (None, "None")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise ActionError("task.send", f"The Celery task {self.name} can be sent only by a worker.")

    def signature(self) -> tuple[list[Member], object]:
        """As `signature_of` gives it. What is not annotated is `Any`, and defaults are left to the task."""
        if self.task is None:
            return [], Any if self.waits else str
        named = [p for p in self._parameters if p.kind is not p.VAR_KEYWORD]
        returned = inspect.signature(self.task.run).return_annotation if self.waits else str

        @functools.wraps(self.task.run)
        def as_action() -> None: ...

        as_action.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [_Parameter("_", _Parameter.POSITIONAL_ONLY), *map(_by_name, named)],
            return_annotation=Any if returned is inspect.Signature.empty else returned,
        )
        members, result = signature_of(as_action)
        return [_member(member, parameter) for member, parameter in zip(members, named, strict=True)], result

    def arguments(self, loaded: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Positional and keyword arguments, in the forms that the task's serializer can carry."""
        own = self.options.get("serializer") or getattr(self.task, "serializer", None)
        serializer = own or self.app.conf.task_serializer
        keywords = task_arguments(loaded, serializer)
        star = next((p for p in self._parameters if p.kind is p.VAR_POSITIONAL), None)
        rest = keywords.pop(star.name, ()) if star else ()
        in_order = [
            p
            for p in self._parameters
            if p.kind is p.POSITIONAL_ONLY or (rest and p.kind is p.POSITIONAL_OR_KEYWORD)
        ]
        return [*(keywords.pop(p.name, p.default) for p in in_order), *rest], keywords


def _send_options(given: object, *, waits: bool) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise DeclarationError("options must be a dict of options for Celery's apply_async")
    if refused := sorted(_RESERVED & given.keys()):
        raise DeclarationError(f"options cannot have {', '.join(refused)}, which a worker sets")
    if waits and given.get("ignore_result"):
        raise DeclarationError("options can have ignore_result only with wait=False")
    return dict(given)


def _current_app() -> Any:
    from celery import current_app

    return current_app


def _resolved(proxy: Any) -> Any:
    """Now, because inside a worker Celery's proxies lead to the worker's own app."""
    return proxy._get_current_object() if hasattr(type(proxy), "_get_current_object") else proxy


def _by_name(parameter: inspect.Parameter) -> inspect.Parameter:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    return _Parameter(parameter.name, _Parameter.KEYWORD_ONLY, annotation=annotation)


def _member(member: Member, parameter: inspect.Parameter) -> Member:
    annotation: Any = member.annotation
    if parameter.kind is parameter.VAR_POSITIONAL:
        return replace(member, annotation=list[annotation], required=False)
    if parameter.default is None and annotation is not Any:
        annotation = annotation | None
    return replace(
        member, annotation=annotation, required=parameter.default is parameter.empty, default=UNSET
    )
