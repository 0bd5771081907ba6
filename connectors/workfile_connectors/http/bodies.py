"""A request's body as bytes and files, with the content type that goes with it."""

import hashlib
import json
import mimetypes
from collections.abc import Iterator
from typing import Final, cast

from workfile_celery.sdk import File, as_json
from workfile_connectors.http import urls
from workfile_connectors.http.call import FORM, MULTIPART, Binary, Call, Form, Part, bytes_of, parts_of
from workfile_connectors.http.decoding import media_type
from workfile_connectors.streams import Pieces

_OCTETS: Final = "application/octet-stream"
# As browsers write a name inside its quotes.
_ESCAPES: Final = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})


def encode(call: Call, content_type: str | None) -> tuple[Pieces, str] | None:
    """`content_type` is the one that the step or its connection asks for."""
    if call.form is not None:
        fields = {name: value for name, value in call.form.items() if not parts_of(value)}
        if len(fields) < len(call.form) or media_type(content_type or "").startswith("multipart/"):
            return _multipart(call.form, content_type)
        return [urls.encode(fields).encode()], _own_type(call) or FORM
    if call.json is not None:
        text = json.dumps(call.json, ensure_ascii=False, separators=(",", ":"))
        return [text.encode()], content_type or "application/json"
    if call.body is None:
        return None
    if isinstance(call.body, File):
        return [call.body], _own_type(call) or call.body.type
    usual_type = "text/plain; charset=utf-8" if isinstance(call.body, str) else _OCTETS
    return [bytes_of(call.body)], content_type or usual_type


def _own_type(call: Call) -> str | None:
    """Return the step's own content type. A connection's is meant for requests without a form or a file."""
    return {name.lower(): value for name, value in call.headers.items()}.get("content-type")


def multipart(form: Form, content_type: str | None) -> tuple[bytes, str]:
    """Return the body of a form that holds no `File`."""
    pieces, content_type = _multipart(form, content_type)
    return b"".join(cast("list[bytes]", pieces)), content_type


def _multipart(form: Form, content_type: str | None) -> tuple[Pieces, str]:
    """The same form always gives the same bytes, since a server may compare the requests under one key."""
    parts = list(_parts(form))
    # A file's text has a digest of its content, so no content can hold the boundary.
    texts = (head + (as_json(body).encode() if isinstance(body, File) else body) for head, body in parts)
    boundary = hashlib.blake2b(b"".join(texts), digest_size=16).hexdigest()
    line = f"--{boundary}".encode()
    content = [piece for head, body in parts for piece in (line + b"\r\n" + head, body, b"\r\n")]
    content.append(line + b"--\r\n")
    asked = content_type if content_type and media_type(content_type).startswith("multipart/") else MULTIPART
    kept = [
        word for word in asked.split(";") if word.partition("=")[0].strip().lower() not in ("", "boundary")
    ]
    return content, f"{';'.join(kept)}; boundary={boundary}"


def _parts(form: Form) -> Iterator[tuple[bytes, bytes | File]]:
    for name, value in form.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, File):
                yield _part(name, {"content": item})
            elif item is not None:
                yield _part(name, item if isinstance(item, dict) else {"content": urls.as_text(item)})


def _part(name: str, part: Part) -> tuple[bytes, bytes | File]:
    """Return the part's head and its content."""
    content: str | Binary | File = part["content"] if "content" in part else {"base64": part["base64"]}
    if isinstance(content, File):
        part = {
            "filename": part.get("filename") or content.name,
            "content_type": part.get("content_type") or content.type,
        }
    # Servers take a part without a file name for text.
    filename = part.get("filename") or (None if isinstance(content, str) else name)
    head = f'Content-Disposition: form-data; name="{name.translate(_ESCAPES)}"'
    content_type = part.get("content_type")
    if filename:
        head += f'; filename="{filename.translate(_ESCAPES)}"'
        guessed, compression = mimetypes.guess_type(f"/{filename}")
        content_type = content_type or (None if compression else guessed) or _OCTETS
    if content_type:
        head += f"\r\nContent-Type: {content_type}"
    return f"{head}\r\n\r\n".encode(), content if isinstance(content, File) else bytes_of(content)
