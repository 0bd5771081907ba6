"""The text of a document: from a URL, or from a file in the connection's folder."""

import os
import posixpath
from pathlib import Path
from typing import Final
from urllib.parse import unquote, urljoin

from workfile_celery.sdk import ActionError, Context, project_folder
from workfile_connectors.http import urls
from workfile_connectors.remote import transport
from workfile_connectors.remote.caller import Caller
from workfile_connectors.remote.shapes import Resource

_MOST_REDIRECTS: Final = 10
_FILE: Final = "file://"


def fetch(ctx: Context, endpoint: Resource) -> str:
    if "text" in endpoint:
        return endpoint["text"]
    content = _read_file(ctx, endpoint["uri"]) if _is_file(endpoint["uri"]) else _download(ctx, endpoint)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ActionError("remote.document", "The document is not UTF-8 text.") from None


def beside(endpoint: Resource, reference: str) -> Resource:
    """What a document refers to. Credentials stay with their origin, and only a file can name a file."""
    base = endpoint["uri"]
    if _is_file(base):
        folder = posixpath.dirname(base[len(_FILE) :])
        return {"uri": reference if "://" in reference else _FILE + posixpath.join(folder, reference)}
    try:
        uri = urljoin(base, reference)
    except ValueError:
        uri = ""
    if urls.may_share_credentials(urls.parse(base), urls.parse(uri)):
        return {"uri": uri, "authentication": endpoint.get("authentication")}
    return {"uri": uri}


def _is_file(uri: str) -> bool:
    return uri.lower().startswith(_FILE)


def _download(ctx: Context, endpoint: Resource) -> bytes:
    caller, url = Caller(ctx, endpoint.get("authentication")), transport.parse_url(endpoint["uri"])
    for _ in range(_MOST_REDIRECTS + 1):
        answer = caller.send("GET", url, {})
        if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
            if answer.status != 200:
                raise caller.error("GET", answer)
            if answer.fault:
                raise answer.fault
            return answer.content
        url = urls.parse(answer.headers["location"], relative_to=url)
        if not urls.may_share_credentials(answer.url, url):
            caller = Caller(ctx)
    raise ActionError("http.redirect", f"{urls.origin(url)} redirected more than {_MOST_REDIRECTS} times.")


def _read_file(ctx: Context, uri: str) -> bytes:
    """`file://api/pets.yaml` starts at the connection's folder. An absolute path must lead into it."""
    name, limit_bytes = unquote(uri[len(_FILE) :]), ctx.connection.max_reply_bytes
    if ctx.connection.folder is None:
        advice = "Set `folder` on a connection of `remote` in workfile.toml."
        raise ActionError("remote.denied", f"Workers may not read the file {name!r}. {advice}")
    try:
        root = Path(os.path.realpath(project_folder() / ctx.connection.folder))
        path = Path(os.path.realpath(root / name))
        if not path.is_relative_to(root):
            raise ActionError("remote.document", f"The file {name} is outside the connection's folder.")
        # Those hold the deployment's credentials.
        if any(part.startswith(".") or part == "workfile.toml" for part in path.relative_to(root).parts):
            raise ActionError("remote.document", f"The file {name} is hidden, or is the project's settings.")
        if not path.is_file():
            raise ActionError("remote.document", f"The connection's folder has no file {name}.")
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "its name is not a valid path"
        raise ActionError("remote.document", f"The file {name!r} cannot be read: {cause}.") from None
    if len(content) > limit_bytes:
        limit = f"{limit_bytes} bytes (the connection's max_reply_bytes)"
        raise ActionError("remote.document", f"The file {name} is larger than {limit}.")
    return content
