"""The members of a TypedDict, a dataclass, a pydantic model or a signature, read into one form."""

import dataclasses
import inspect
import keyword
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any

from msgspec import UNSET

from workfile_celery.sdk.errors import DeclarationError
from workfile_celery.sdk.plain import is_pydantic_model

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly")


@dataclass(frozen=True)
class Member:
    """A workflow writes `name`; the function or constructor takes `python_name`."""

    name: str
    python_name: str
    annotation: object
    required: bool
    default: object = UNSET


@dataclass(frozen=True)
class RecordType:
    """`root` is the one type that a pydantic `RootModel` wraps."""

    members: Sequence[Member]
    build: Callable[[Any], object]
    allow_extra: bool = False
    root: object = None


def unwrap(annotation: Any) -> tuple[Any, list[Any]]:
    """The type under any aliases and wrappers; and their metadata, with qualifiers by name."""
    metadata: list[Any] = []
    while True:
        origin = typing.get_origin(annotation)
        if origin is Annotated:
            annotation, *more = typing.get_args(annotation)
            metadata += more
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            metadata.append(origin)
            (annotation,) = typing.get_args(annotation)
        elif hasattr(annotation, "__supertype__"):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        else:
            return annotation, metadata


def is_record(kind: object) -> bool:
    if not isinstance(kind, type):
        return False
    return _is_typed_dict(kind) or dataclasses.is_dataclass(kind) or is_pydantic_model(kind)


def _is_typed_dict(kind: type) -> bool:
    # `typing.is_typeddict` does not know the TypedDict of typing_extensions.
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def record_of(kind: type, *, as_output: bool) -> RecordType:
    if _is_typed_dict(kind):
        return _typed_dict(kind)
    return _model(kind, as_output) if is_pydantic_model(kind) else _dataclass(kind, as_output)


def _hints(owner: Any, namespace: dict[str, Any] | None = None) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, namespace, include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        advice = "A type must be defined at module level, before what uses it"
        raise DeclarationError(f"an annotation cannot be evaluated: {error}. {advice}") from None


def _typed_dict(kind: Any) -> RecordType:
    members = []
    for name, annotation in _hints(kind).items():
        # `__required_keys__` cannot see a qualifier inside a string annotation.
        said = [getattr(marker, "_name", None) for marker in unwrap(annotation)[1]]
        required = "Required" in said or ("NotRequired" not in said and name in kind.__required_keys__)
        members.append(Member(name, name, annotation, required))
    return RecordType(members, dict)


def _dataclass(kind: Any, as_output: bool) -> RecordType:
    hints = _hints(kind)
    if not as_output and any(isinstance(hint, dataclasses.InitVar) for hint in hints.values()):
        raise DeclarationError(f"{kind.__name__} has an InitVar, which cannot be mapped; use a field")
    members = []
    for field in dataclasses.fields(kind):
        name = field.name
        if as_output:
            members.append(Member(name, name, hints[name], required=True))
        elif field.default is not dataclasses.MISSING and field.init:
            members.append(Member(name, name, hints[name], False, field.default))
        elif field.init:
            # A factory may give a new value each time, which must not change the plan's digest.
            members.append(Member(name, name, hints[name], field.default_factory is dataclasses.MISSING))
    accepted = {field.name for field in dataclasses.fields(kind) if field.init}
    return RecordType(members, lambda given: kind(**{name: given[name] for name in accepted & given.keys()}))


def _model(kind: Any, as_output: bool) -> RecordType:
    if not kind.__pydantic_complete__ and not kind.model_rebuild(raise_errors=False):
        raise DeclarationError(f"{kind.__name__} uses a type that is not defined yet")
    members = []
    for name, field in kind.model_fields.items():
        annotation = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
        accepted = field.validation_alias or name
        if not isinstance(accepted, str):
            raise DeclarationError(f"{kind.__name__}.{name} has an alias that is not one plain name")
        if not as_output:
            fixed = not field.is_required() and field.default_factory is None
            default = field.default if fixed else UNSET
            members.append(Member(accepted, accepted, annotation, field.is_required(), default))
        elif not field.exclude:
            members.append(Member(field.serialization_alias or name, accepted, annotation, required=True))
    if kind.__pydantic_root_model__:
        return RecordType((), kind.model_validate, root=members[0].annotation)
    if as_output:
        for name, computed in kind.model_computed_fields.items():
            members.append(Member(computed.alias or name, name, computed.return_type, required=True))
    return RecordType(members, kind.model_validate, kind.model_config.get("extra") == "allow")


def signature_of(function: Callable[..., object]) -> tuple[list[Member], object]:
    """The parameters after `ctx`, and the return annotation, which is None if there is none."""
    signature = inspect.signature(function)
    first = next(iter(signature.parameters.values()), None)
    parameters = list(signature.parameters.values())[1:]
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        raise DeclarationError("its first parameter must be `ctx: Context`")
    if "Context" not in str(first.annotation) and first.name.lstrip("_") not in ("ctx", "context", ""):
        raise DeclarationError(f"its first parameter must be `ctx: Context`, not {first.name}")
    written = {
        "return": None if signature.return_annotation is signature.empty else signature.return_annotation
    }
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DeclarationError(f"{parameter.name}: arguments are passed one by one, by name")
        if parameter.annotation is parameter.empty:
            raise DeclarationError(f"{parameter.name}: it needs an annotation; Any accepts any JSON")
        written[parameter.name] = parameter.annotation
    # The annotation of `ctx` is left out: it may have been imported for type checkers only.
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    hints = _hints(SimpleNamespace(__annotations__=written), namespace)
    members = [
        Member(_workflow_name(p.name), p.name, hints[p.name], p.default is p.empty, _default(p))
        for p in parameters
    ]
    return members, hints["return"]


def _workflow_name(parameter: str) -> str:
    """A workflow writes `from` for the parameter `from_`."""
    bare = parameter.removesuffix("_")
    return bare if keyword.iskeyword(bare) else parameter


def _default(parameter: inspect.Parameter) -> object:
    return UNSET if parameter.default is parameter.empty else parameter.default
