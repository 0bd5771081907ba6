"""An API description, and the references inside it."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import unquote

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from workfile_celery.sdk import ActionError, Context
from workfile_connectors.remote import resources
from workfile_connectors.remote.shapes import Resource

_MOST_HOPS: Final = 32


def malformed(problem: str) -> ActionError:
    return ActionError("openapi.document", f"The OpenAPI document cannot be used: {problem}.")


@dataclass(frozen=True, repr=False)
class Part:
    """An object of the description, with the file that its references start from."""

    ctx: Context
    source: Resource
    root: Any
    members: dict[str, Any]

    def text(self, name: str, default: str = "") -> str:
        value = self.members.get(name)
        return value if isinstance(value, str) else default

    def texts(self, name: str) -> list[str]:
        return [item for item in self._list(name) if isinstance(item, str)]

    def part(self, name: str) -> "Part":
        """An empty one where there is none."""
        return self._resolved(self.members.get(name))

    def parts(self, name: str) -> Iterator["Part"]:
        return map(self._resolved, self._list(name))

    def _list(self, name: str) -> list[Any]:
        value = self.members.get(name)
        return value if isinstance(value, list) else []

    def _resolved(self, value: Any) -> "Part":
        source, root = self.source, self.root
        for _ in range(_MOST_HOPS):
            if not isinstance(value, dict) or not isinstance(value.get("$ref"), str):
                return Part(self.ctx, source, root, value if isinstance(value, dict) else {})
            file, _, pointer = value["$ref"].partition("#")
            if file:
                source = resources.beside(source, file)
                root = _parse(resources.fetch(self.ctx, source))
            value = _follow(root, pointer)
        raise malformed("its references go round in a circle")


def load(ctx: Context, source: Resource) -> Part:
    root = _parse(resources.fetch(ctx, source))
    if not isinstance(root, dict) or not (
        str(root.get("openapi")).startswith("3.") or str(root.get("swagger")) == "2.0"
    ):
        raise malformed("it is neither OpenAPI 3 nor Swagger 2.0")
    return Part(ctx, source, root, root)


def _follow(value: Any, pointer: str) -> Any:
    for token in unquote(pointer).split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        try:
            value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, ValueError, TypeError):
            raise malformed(f"its reference to #{pointer} leads nowhere") from None
    return value


class _DatesAsText(SafeConstructor):
    pass


_DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> Any:
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
    except (ValueError, RecursionError):
        pass  # YAML has braces too.
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _DatesAsText
    try:
        return reader.load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise malformed("it is not JSON or YAML" + (f", at line {mark.line + 1}" if mark else "")) from None
