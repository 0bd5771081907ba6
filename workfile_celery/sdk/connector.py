"""A connector: its actions and triggers, declared by their Python signatures."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypeVar, overload

from workfile_celery.plan import types
from workfile_celery.plan.manifest import ActionManifest, ConnectorManifest, TriggerKind, TriggerManifest
from workfile_celery.sdk.actions import BoundAction
from workfile_celery.sdk.errors import DeclarationError
from workfile_celery.sdk.hooks import Hooks
from workfile_celery.sdk.inputs import Check, Inputs, inputs_of
from workfile_celery.sdk.members import is_record, record_of, signature_of
from workfile_celery.sdk.polls import STANDARD_CONFIG, BoundPoll, payload_annotation, with_interval_check
from workfile_celery.sdk.retry import Retry, retry_policy
from workfile_celery.sdk.shapes import ObjectShape, Shape, shape_of
from workfile_celery.sdk.tasks import ExistingTask

Function = TypeVar("Function", bound=Callable[..., Any])

# The keys of a connection in workfile.toml that are not the connector's to define.
CONNECTION_KEYS: Final = ("connector", "default", "scopes", "overlay", "rate_limit", "concurrency")
_RESERVED_BINDINGS: Final = ("run", "inputs", "trigger", "current", "error", "true", "false", "null", "in")
_NAME: Final = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_QUEUE: Final = re.compile(r"[A-Za-z0-9_.-]+")


@dataclass(frozen=True)
class Declarations:
    """What a connector has declared so far, by short name. No description is part of a manifest."""

    name: str
    version: str
    connection: ObjectShape | None
    description: str = ""
    connection_description: str = ""
    # The connection type's own `literal_hosts`, if it has one; see `ConnectionInfo`.
    literal_hosts: Callable[[Mapping[str, Any]], tuple[str, ...]] | None = None
    descriptions: dict[str, str] = field(default_factory=dict)
    actions: dict[str, BoundAction] = field(default_factory=dict)
    polls: dict[str, BoundPoll] = field(default_factory=dict)
    triggers: dict[str, TriggerManifest] = field(default_factory=dict)
    inputs: dict[str, Inputs] = field(default_factory=dict)
    hooks: Hooks = field(default_factory=Hooks)

    def manifest(self) -> ConnectorManifest:
        actions = {name: action.manifest for name, action in self.actions.items()}
        return ConnectorManifest(self.name, self.version, actions, dict(self.triggers))


def declarations_of(connector: "Connector") -> Declarations:
    return connector._declared


class Connector:
    """A named set of actions and triggers.

    `connection` is the TypedDict, dataclass or pydantic model that `ctx.connection` is an instance of.
    A declaration that no manifest can express raises `TypeError` at once.
    """

    def __init__(
        self, name: str, version: str = "0.0.0", *, connection: type | None = None, description: str = ""
    ) -> None:
        with _declaring(f"the connector {name}"):
            _check_name("its name", name, reserved=("wf",))
            if not isinstance(version, str) or not version:
                raise DeclarationError('its version must be text, such as "1.0.0"')
            shape = None if connection is None else _connection_shape(connection)
            self._declared = Declarations(
                name,
                version,
                shape,
                inspect.cleandoc(description),
                _docstring(connection),
                getattr(connection, "literal_hosts", None),
            )

    @property
    def name(self) -> str:
        return self._declared.name

    @property
    def version(self) -> str:
        return self._declared.version

    def __repr__(self) -> str:
        return f"Connector({self.name!r}, version={self.version!r})"

    @overload
    def action(self, function: Function, /) -> Function: ...

    @overload
    def action(
        self,
        /,
        *,
        effect: Literal["read", "write"] = "write",
        idempotency: Literal["none", "natural", "keyed"] = "none",
        idempotency_input: str | None = None,
        retry: Retry | None = None,
        scopes: Sequence[str] = (),
        queue: str | None = None,
        name: str | None = None,
        check: Check | None = None,
    ) -> Callable[[Function], Function]: ...

    def action(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        effect: Literal["read", "write"] = "write",
        idempotency: Literal["none", "natural", "keyed"] = "none",
        idempotency_input: str | None = None,
        retry: Retry | None = None,
        scopes: Sequence[str] = (),
        queue: str | None = None,
        name: str | None = None,
        check: Check | None = None,
    ) -> Any:
        """Declare `function(ctx, ...)`, sync or async, as an action. The function is left unchanged.

        `check` gets the arguments that a workflow wrote as literals, and yields (argument, objection).
        """

        def declare(function: Function) -> Function:
            with self._operation(name or _function_name(function)) as short_name:
                _check_choice("effect", effect, ("read", "write"))
                _check_choice("idempotency", idempotency, ("none", "natural", "keyed"))
                if queue is not None and not (isinstance(queue, str) and _QUEUE.fullmatch(queue)):
                    raise DeclarationError("queue may hold only letters, digits, '_', '.' and '-'")
                existing = function if isinstance(function, ExistingTask) else None
                parameters, returned = existing.signature() if existing else signature_of(function)
                output = _result_shape("its result", returned, "output").type
                inputs = inputs_of(parameters, output, check, takes_any=bool(existing and existing.takes_any))
                _check_key_input(idempotency, idempotency_input, inputs.shape.type)
                manifest = ActionManifest(
                    name=f"{self.name}.{short_name}",
                    version=self.version,
                    input=inputs.shape.type,
                    output=output,
                    effect=effect,
                    idempotency=idempotency,
                    idempotency_input=idempotency_input,
                    retry=None if retry is None else retry_policy(retry),
                    scopes=_scopes(scopes),
                    queue=queue,
                    literal_inputs=inputs.shape.literal_members,
                )
                self._declared.actions[short_name] = BoundAction(manifest, function, inputs)
                self._declared.inputs[short_name] = inputs
                self._declared.descriptions[short_name] = _docstring(function)
            return function

        return declare if function is None else declare(function)

    def task(
        self,
        task_or_name: Any,
        /,
        *,
        app: Any = None,
        wait: bool = True,
        options: Mapping[str, Any] | None = None,
        effect: Literal["read", "write"] = "write",
        idempotency: Literal["none", "natural", "keyed"] = "none",
        idempotency_input: str | None = None,
        retry: Retry | None = None,
        scopes: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        """Declare an existing Celery task as an action. It runs on its own app's workers.

        `app` is by default the task's own, or for a name Celery's current app. It needs a result backend,
        unless `wait` is False: the step then ends once the broker has the task, and gives the task's id.
        `options` are those of Celery's `apply_async`, such as `queue` and `expires`.
        """
        with _declaring(f"a task of {self.name}"):
            existing = ExistingTask(task_or_name, app, wait=wait, options=options)
        self.action(
            effect=effect,
            idempotency=idempotency,
            idempotency_input=idempotency_input,
            retry=retry,
            scopes=scopes,
            name=name,
        )(existing)

    def on_process_start(self, function: Function, /) -> Function:
        """Have `function()` called once in each process that runs actions, before its first.

        Under prefork that is after the fork, so it is the place to drop connections that were inherited.
        """
        with _declaring(f"the start hook of {self.name}"):
            self._declared.hooks.add_start(function)
        return function

    def around_attempt(self, function: Function, /) -> Function:
        """Wrap each call of this connector's actions and polls in `function(ctx)`.

        It is a generator that yields once, or it returns a context manager. It sees what the action raises.
        """
        with _declaring(f"the attempt hook of {self.name}"):
            self._declared.hooks.add_around(function)
        return function

    @overload
    def poll(self, function: Function, /) -> Function: ...

    @overload
    def poll(
        self,
        /,
        *,
        binding: str = "item",
        scopes: Sequence[str] = (),
        name: str | None = None,
        check: Check | None = None,
    ) -> Callable[[Function], Function]: ...

    def poll(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        binding: str = "item",
        scopes: Sequence[str] = (),
        name: str | None = None,
        check: Check | None = None,
    ) -> Any:
        """Declare `function(ctx, cursor, ...) -> (items, cursor)` as a polling trigger.

        Its other parameters are the configuration, beside `interval` and `take_existing`. What a first
        poll returns is skipped unless `take_existing` is set, or the function has that parameter itself.
        """

        def declare(function: Function) -> Function:
            with self._operation(name or _function_name(function)) as short_name:
                parameters, returned = signature_of(function)
                if not parameters or parameters[0].name != "cursor":
                    raise DeclarationError("its second parameter must be `cursor`, which is None at first")
                cursor = _result_shape("cursor", parameters[0].annotation, "output")
                payload = _result_shape("its items", payload_annotation(returned), "output").type
                inputs = inputs_of(parameters[1:], payload, with_interval_check(check), STANDARD_CONFIG)
                for standard, expected in (("interval", types.DURATION), ("take_existing", types.BOOL)):
                    if inputs.shape.type.fields[standard].type != expected:
                        raise DeclarationError(f"{standard} is a {types.describe(expected)} in every poll")
                manifest = self._add_trigger(short_name, "poll", inputs, payload, binding, scopes)
                self._declared.polls[short_name] = BoundPoll(manifest, function, inputs, cursor)
                self._declared.descriptions[short_name] = _docstring(function)
            return function

        return declare if function is None else declare(function)

    def event(
        self, name: str, payload: Any = Any, binding: str = "event", scopes: Sequence[str] = ()
    ) -> None:
        """Declare a trigger that fires on the event `<connector>.<name>`."""
        self.trigger(name, kind="event", payload=payload, binding=binding, scopes=scopes)

    def trigger(
        self,
        name: str,
        *,
        kind: Literal["event", "schedule", "webhook", "lifecycle"],
        config: type | None = None,
        payload: Any = Any,
        binding: str = "event",
        scopes: Sequence[str] = (),
        event_name_field: str | None = None,
        check: Check | None = None,
    ) -> None:
        """Declare a trigger that the platform fires. The fields of `config` are its configuration.

        `event_name_field` is the field that names the event to listen for, for the kind "event".
        """
        with self._operation(name):
            _check_choice("kind", kind, ("event", "schedule", "webhook", "lifecycle"))
            if config is not None and not is_record(config):
                raise DeclarationError("config must be a TypedDict, a dataclass or a pydantic model")
            declared = _result_shape("its payload", payload, "payload").type
            inputs = inputs_of(record_of(config, as_output=False).members if config else (), declared, check)
            if event_name_field is not None:
                named = inputs.shape.type.fields.get(event_name_field)
                if kind != "event" or named is None or named.type != types.STRING:
                    raise DeclarationError("event_name_field must name a str in the config of an event")
            self._add_trigger(name, kind, inputs, declared, binding, scopes, event_name_field)
            self._declared.descriptions[name] = _docstring(config)

    def _add_trigger(
        self,
        short_name: str,
        kind: TriggerKind,
        inputs: Inputs,
        payload: types.Type,
        binding: str,
        scopes: Sequence[str],
        event_name_field: str | None = None,
    ) -> TriggerManifest:
        _check_name("binding", binding, _RESERVED_BINDINGS)
        manifest = TriggerManifest(
            name=f"{self.name}.{short_name}",
            version=self.version,
            kind=kind,
            config=inputs.shape.type,
            payload=payload,
            binding=binding,
            scopes=_scopes(scopes),
            event_name_field=event_name_field,
            literal_inputs=inputs.shape.literal_members,
        )
        self._declared.triggers[short_name] = manifest
        self._declared.inputs[short_name] = inputs
        return manifest

    @contextmanager
    def _operation(self, short_name: str) -> Iterator[str]:
        with _declaring(f"{self.name}.{short_name}"):
            _check_name("its name", short_name)
            if short_name in self._declared.inputs:
                raise DeclarationError("it is declared twice")
            yield short_name


@contextmanager
def _declaring(subject: str) -> Iterator[None]:
    try:
        yield
    except DeclarationError as error:
        raise DeclarationError(f"Cannot declare {subject}: {error}.") from None


def _docstring(owner: object) -> str:
    text = (owner.__doc__ or "") if owner is not None else ""
    # A dataclass without a docstring is given its signature for one.
    is_signature = isinstance(owner, type) and text.startswith(f"{owner.__name__}(")
    return "" if is_signature else inspect.cleandoc(text)


def _function_name(function: object) -> str:
    if not callable(function):
        raise DeclarationError('Options are given by name, as in @connector.action(effect="read").')
    return getattr(function, "__name__", "")


def _result_shape(what: str, annotation: object, use: Literal["output", "payload"]) -> Shape:
    try:
        return shape_of(annotation, use)
    except DeclarationError as error:
        raise DeclarationError(f"{what}: {error}") from None


def _connection_shape(kind: type) -> ObjectShape:
    shape = shape_of(kind, "input") if is_record(kind) else None
    if not isinstance(shape, ObjectShape):
        raise DeclarationError("connection must be a TypedDict, a dataclass or a pydantic model")
    for key in filter(shape.members.__contains__, CONNECTION_KEYS):
        raise DeclarationError(f"a connection field cannot be named {key}, which every connection has")
    return shape


def _check_name(what: str, name: object, reserved: Sequence[str] = ()) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DeclarationError(f"{what} must be a letter and then up to 63 letters, digits or underscores")
    if name in reserved:
        raise DeclarationError(f"{what} cannot be {name}, which is reserved")


def _check_choice(what: str, given: object, choices: Sequence[str]) -> None:
    if given not in choices:
        raise DeclarationError(f"{what} must be one of {', '.join(choices)}, not {given!r}")


def _check_key_input(idempotency: str, key_input: str | None, arguments: types.Object) -> None:
    if (idempotency == "keyed") != (key_input is not None):
        raise DeclarationError('idempotency="keyed" and idempotency_input go together')
    if key_input is not None:
        key = arguments.fields.get(key_input)
        if key is None or types.erase(key.type) not in (types.STRING, types.Nullable(types.STRING)):
            raise DeclarationError(f"idempotency_input must name a str parameter, and {key_input} is none")


def _scopes(scopes: Sequence[str]) -> tuple[str, ...]:
    if isinstance(scopes, str) or not all(isinstance(scope, str) for scope in scopes):
        raise DeclarationError('scopes must be a list of strings, such as ["orders:write"]')
    return tuple(sorted(set(scopes)))
