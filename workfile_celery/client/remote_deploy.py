"""Deploying through a server's HTTP API, for a machine that cannot reach Redis."""

import ipaddress
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Generic, TypeVar

import httpx
import msgspec

from workfile_celery.client.bundles import Bundle, bundles_of
from workfile_celery.client.deployments import files_to_deploy
from workfile_celery.client.previews import Preview
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.diagnostics import RESOLUTION, Diagnostic, Report, verdict_of
from workfile_celery.project import Project
from workfile_celery.project.workflow_files import InvalidWorkflow
from workfile_triggers.lifecycle import Changed

Item = TypeVar("Item", bound=Changed)

_CODE: Final = "deployment.server"
_API: Final = "/api/v1"
_TIMEOUT: Final = httpx.Timeout(300, connect=15)
_IN_DOUBT: Final = "All of the workflows were deployed, or none. It is safe to deploy them again."


@dataclass(frozen=True)
class Reply(Generic[Item]):
    items: list[Item]
    warnings: list[str]


@dataclass(frozen=True)
class _Refusal:
    code: str
    message: str
    diagnostics: list[Diagnostic] = field(default_factory=list)


@dataclass(frozen=True)
class _Error:
    error: _Refusal


class Server:
    """`url` is where `workfile serve` answers, with or without the API's own path."""

    def __init__(self, url: str, key: str) -> None:
        try:
            self._url = httpx.URL(url.strip().rstrip("/").removesuffix(_API))
        except httpx.InvalidURL:
            self._url = httpx.URL()
        # No part of it is quoted, since one that is refused may hold a secret.
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise WorkfileError("usage", "--url must be an address such as https://workflows.example.com.")
        if self._url.userinfo or self._url.query or self._url.fragment:
            raise WorkfileError("usage", "--url takes no login or query. The key goes in WORKFILE_API_KEY.")
        if not key:
            message = "WORKFILE_API_KEY is not set. `workfile keys create --role admin` makes a key."
            raise WorkfileError("auth.key", message)
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise WorkfileError("auth.key", "WORKFILE_API_KEY must hold the key alone.")
        self._key = key
        self.address = str(self._url)

    @property
    def sends_key_in_clear(self) -> bool:
        try:
            is_local = ipaddress.ip_address(self._url.host).is_loopback
        except ValueError:
            is_local = self._url.host == "localhost"
        return self._url.scheme == "http" and not is_local

    def deploy(self, project: Project, paths: Sequence[Path]) -> Reply[Changed]:
        return self._send(project, paths, Reply[Changed], dry_run=False)

    def preview(self, project: Project, paths: Sequence[Path]) -> Reply[Preview]:
        return self._send(project, paths, Reply[Preview], dry_run=True)

    def _send(
        self, project: Project, paths: Sequence[Path], shape: type[Reply[Item]], *, dry_run: bool
    ) -> Reply[Item]:
        bundles = bundles_of(project, files_to_deploy(paths))
        workflows = [
            {"path": each.path, "source": each.definition.source, "files": each.definition.files}
            for each in bundles
        ]
        body = {"workflows": workflows, "dry_run": dry_run, "config_digest": project.config_digest}
        in_doubt = "" if dry_run else f" {_IN_DOUBT}"
        try:
            # A redirect is not followed, so the key goes nowhere else.
            response = httpx.post(
                f"{self.address}{_API}/deployments",
                json=body,
                headers={"Authorization": f"Bearer {self._key}"},
                timeout=_TIMEOUT,
            )
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise WorkfileError(_CODE, f"{self.address} cannot be reached: {error}.") from None
        except httpx.HTTPError as error:
            message = f"{self.address} gave no whole answer ({type(error).__name__}).{in_doubt}"
            raise WorkfileError(_CODE, message) from None
        try:
            if response.status_code == httpx.codes.OK:
                reply = msgspec.json.decode(response.content, type=shape)
                return replace(reply, warnings=[*map(_from_here, reply.warnings)])
            refusal = msgspec.json.decode(response.content, type=_Error).error
        except msgspec.DecodeError:
            answer = f"{self.address} answered {response.status_code}, and not as `workfile serve` does."
            if response.is_redirect:
                answer += " It redirects, so give the address that it leads to."
            raise WorkfileError(_CODE, answer + (in_doubt if response.is_server_error else "")) from None
        raise self._as_error(refusal, bundles)

    def _as_error(self, refusal: _Refusal, bundles: list[Bundle]) -> WorkfileError:
        if refusal.diagnostics:
            found = tuple(_as_seen_here(refusal.diagnostics, bundles))
            return InvalidWorkflow([Report(found[0].file, verdict_of(found), found)])
        if refusal.code == "request.not_found":
            return WorkfileError(_CODE, f"{self.address} has no {_API}/deployments. Check the path in --url.")
        if refusal.code == "request.invalid" and "dry_run" in refusal.message:
            return WorkfileError(_CODE, f"{self.address} is an earlier release, which cannot do this.")
        return WorkfileError(refusal.code, _from_here(refusal.message))


def _from_here(text: str) -> str:
    """The server knows the files by their whole paths."""
    folder = Path.cwd()
    return text.replace(f"{folder}/", "") if folder.name else text


def _as_seen_here(found: list[Diagnostic], bundles: list[Bundle]) -> Iterator[Diagnostic]:
    """Give each its line of source. Of a file that was not sent, only this machine knows why."""
    lines: dict[str, list[str]] = {}
    unresolved: dict[tuple[str, int, int], Diagnostic] = {}
    for bundle in bundles:
        lines[bundle.path] = bundle.definition.source.split("\n")
        for path, text in bundle.definition.files.items():
            lines[os.path.normpath(Path(bundle.path).parent / path)] = text.split("\n")
        for own in bundle.report.diagnostics:
            if own.code == RESOLUTION:
                unresolved[os.path.abspath(own.file), own.line, own.column] = own  # noqa: PTH100
    for each in found:
        own = unresolved.get((each.file, each.line, each.column), each)
        if "sent with the definition" not in each.message:
            own = each
        source_line = "".join(lines.get(each.file, [])[each.line - 1 : each.line])
        yield replace(
            own, file=_from_here(each.file), message=_from_here(own.message), source_line=source_line
        )
