"""How a parameter's value is written, by its `style` or `collectionFormat`."""

from collections.abc import Callable
from typing import Any, Final
from urllib.parse import quote

from workfile_connectors.remote.bodies import as_text
from workfile_connectors.remote.openapi.document import Part

_SEPARATORS: Final = {"ssv": " ", "tsv": "\t", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}


def as_pairs(parameter: Part, value: Any, *, swagger: bool) -> dict[str, Any]:
    """For a query, a cookie or a form. A list among the values repeats its name."""
    name = parameter.text("name")
    if "content" in parameter.members or not isinstance(value, list | dict):
        return {name: as_text(value)}
    style = parameter.text("collectionFormat", "csv") if swagger else parameter.text("style", "form")
    if style == "deepObject" and isinstance(value, dict):
        return {f"{name}[{key}]": member for key, member in value.items()}
    if parameter.members.get("explode", style in ("form", "multi")):
        return value if isinstance(value, dict) else {name: value}
    return {name: _SEPARATORS.get(style, ",").join(_items(value, str, explode=False))}


def as_header(parameter: Part, value: Any) -> str:
    return _joined(parameter, value, str)


def as_segment(parameter: Part, value: Any) -> str:
    def escape(text: str) -> str:
        return quote(text, safe="")

    style, explode = parameter.text("style"), parameter.members.get("explode") is True
    items = _items(value, escape, explode=explode)
    if style == "label":
        return "." + ("." if explode else ",").join(items)
    if style == "matrix":
        name = "" if explode and isinstance(value, dict) else f"{escape(parameter.text('name'))}="
        return "".join(f";{name}{item}" for item in (items if explode else [",".join(items)]))
    return _joined(parameter, value, escape)


def _joined(parameter: Part, value: Any, escape: Callable[[str], str]) -> str:
    if "content" in parameter.members:
        return escape(as_text(value))
    separator = _SEPARATORS.get(parameter.text("collectionFormat"))
    items = _items(value, escape, explode=parameter.members.get("explode") is True)
    return (escape(separator) if separator else ",").join(items)


def _items(value: Any, escape: Callable[[str], str], *, explode: bool) -> list[str]:
    if isinstance(value, dict):
        pairs = [(escape(key), escape(as_text(member))) for key, member in value.items()]
        return ["=".join(pair) for pair in pairs] if explode else [text for pair in pairs for text in pair]
    return [escape(as_text(item)) for item in (value if isinstance(value, list) else [value])]
