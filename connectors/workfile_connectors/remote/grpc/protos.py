"""A method's descriptor, from a .proto file and those that it imports."""

import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath
from typing import Final

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import MethodDescriptor

from workfile_celery.sdk import ActionError, Context
from workfile_connectors.remote import resources
from workfile_connectors.remote.shapes import Resource

_MAIN: Final = "(main).proto"
_MOST_FILES: Final = 100
_COMPILE_LIMIT_S: Final = 60
_COMMENT_OR_IMPORT: Final = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bimport\s*(?:public|weak)?\s*["']([^"'\n]*)["']|"[^"\n]*"?""", re.DOTALL
)


def find_method(ctx: Context, proto: Resource, service: str, method: str) -> MethodDescriptor:
    """The service's package may be left out."""
    services = _compile(tuple(_sources(ctx, proto).items())).FindFileByName(_MAIN).services_by_name.values()
    for found in services:
        if service in (found.full_name, found.name):
            if method in found.methods_by_name:
                return found.methods_by_name[method]
            known = ", ".join(found.methods_by_name) or "none"
            raise ActionError("grpc.proto", f"{found.full_name} has no method {method}. It has {known}.")
    known = ", ".join(found.full_name for found in services) or "none"
    raise ActionError("grpc.proto", f"The proto file has no service {service}. It has {known}.")


def _sources(ctx: Context, proto: Resource) -> dict[str, str]:
    sources = {_MAIN: resources.fetch(ctx, proto)}
    unread = [_MAIN]
    while unread:
        for name in filter(None, _COMMENT_OR_IMPORT.findall(sources[unread.pop()])):
            if name in sources or name.startswith("google/protobuf/"):
                continue
            if not re.fullmatch(r"(\w[\w.-]*/)*\w[\w.-]*\.proto", name):
                raise ActionError("grpc.proto", f"The import {name!r} is not a plain relative path.")
            if len(sources) >= _MOST_FILES:
                raise ActionError("grpc.proto", f"The proto file imports more than {_MOST_FILES} others.")
            sources[name] = _imported(ctx, proto, name)
            unread.append(name)
    return sources


def _imported(ctx: Context, proto: Resource, name: str) -> str:
    """An import starts at a root that the file does not name: its own folder, or one above."""
    for levels in range(len(PurePosixPath(name).parts) + 1):
        try:
            return resources.fetch(ctx, resources.beside(proto, "../" * levels + name))
        except ActionError as error:
            if error.code not in ("http.404", "remote.document"):
                raise
    raise ActionError("grpc.proto", f"The import {name} is neither beside the proto file nor above it.")


@functools.lru_cache(maxsize=32)
def _compile(sources: tuple[tuple[str, str], ...]) -> descriptor_pool.DescriptorPool:
    with tempfile.TemporaryDirectory() as folder:
        root, output = Path(folder, "sources"), Path(folder, "descriptors")
        for name, text in sources:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        # In a process of its own, because protoc reports only on stderr. -P keeps the sources off sys.path.
        protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        try:
            ended = subprocess.run(
                [*protoc, f"--descriptor_set_out={output}", _MAIN],
                cwd=root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMPILE_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            raise ActionError("grpc.proto", f"protoc took more than {_COMPILE_LIMIT_S} s.") from None
        if ended.returncode:
            faults = ended.stderr.decode(errors="replace").replace(f"{_MAIN}:", "line ").strip()
            raise ActionError("grpc.proto", f"The proto file does not compile: {faults[:1000]}")
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return pool
