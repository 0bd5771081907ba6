"""A reply's body as a file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message

import httpx

from workfile_celery.sdk import Context, File


@dataclass(frozen=True)
class Saver:
    """Without a `name` or `type` of the step's own, the reply gives them."""

    ctx: Context
    name: str | None
    type: str | None

    def __call__(self, url: httpx.URL, headers: httpx.Headers, chunks: Iterator[bytes]) -> File:
        name = self.name or _suggested_name(headers) or url.path.rstrip("/").rpartition("/")[2] or "download"
        length = headers.get("content-length", "")
        total = int(length) if length.isdecimal() and "content-encoding" not in headers else None
        with self.ctx.create_file(name, self.type or headers.get("content-type")) as out:
            for chunk in chunks:
                out.write(chunk)
                self.ctx.progress(out.tell(), total)
        return out.file


def _suggested_name(headers: httpx.Headers) -> str | None:
    # `filename*` outranks `filename`, which is there for older readers, and the parser takes the first.
    words = headers.get("content-disposition", "")[:4096].split(";")
    exact = [word for word in words if word.strip().lower().startswith("filename*=")]
    for given in (["attachment", *exact[:1]], words):
        header = Message()
        header["content-disposition"] = ";".join(given)
        with suppress(ValueError, TypeError):
            if name := header.get_filename():
                return name
    return None
