"""One step's request, from its arguments to its result: credentials, redirects, and what a failure means."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx

from workfile_celery.sdk import ActionError, Context, File
from workfile_connectors import streams
from workfile_connectors.http import auth, bodies, hosts, oauth, urls, wire
from workfile_connectors.http.answers import result_body, status_error
from workfile_connectors.http.call import Call, Download, Fields, Reply, header_problem, objections
from workfile_connectors.http.connection import HARMLESS_HEADERS, HttpConnection
from workfile_connectors.http.cookies import Jar
from workfile_connectors.http.wire import Answer
from workfile_connectors.outcomes import Inconclusive, doubt_after, is_deleted_already, judged_as

_MOST_REDIRECTS = 10
# A shorter value, such as a language, would be withheld from ordinary words.
_SHORTEST_SECRET_COOKIE = 12
DEFAULT_HEADERS = {"accept": "*/*", "accept-encoding": "gzip", "user-agent": "workfile-celery"}


class Session:
    def __init__(self, ctx: Context, call: Call, save: wire.Save | None = None) -> None:
        for _, problem in objections(vars(call)):
            raise ActionError("http.request", problem)
        self._ctx = ctx
        self._call = call
        self._save = save
        self._connection: HttpConnection = ctx.connection
        self._secrets: set[str] = set()
        self._jar = Jar()
        base = self._connection.base_url
        given: Fields = {name: value for name, value in call.query.items() if value is not None}
        self.url = urls.with_query(urls.resolve(call.url, base), given)
        # Where the connection's credentials belong. The step's own headers belong at `url`.
        self._home = urls.parse(base) if base else self.url

    def perform(self) -> Reply:
        call = self._call
        with judged_as(writes=call.writes, subject=f"The {call.method}"):
            answer = self.fetch(self.url)
            if self._points_to_result(answer):
                return self._result_after(answer)
            self._check(answer)
            # The 404 of a DELETE that was done already is a success whatever its body.
            return self._reply(answer, result_body(answer) if _succeeded(answer) else _body_or_null(answer))

    def download(self) -> Download:
        """Return the file that `save` made of the answer or, after a form's redirect, of its result."""
        call = self._call
        with judged_as(writes=call.writes, subject=f"The {call.method}"):
            answer = self.fetch(self.url)
            if self._points_to_result(answer):
                answer = self._file_after(answer)
            self._check(answer)
            if answer.file is None:
                raise self.error(answer)
        return {"status": answer.status, "headers": self._reply(answer, None)["headers"], "file": answer.file}

    def _file_after(self, answer: Answer) -> Answer:
        """The write is done, so a failure to fetch its file is never definite."""
        try:
            result = self._fetch_result(answer) if "location" in answer.headers else answer
            if result.file is None:
                raise (result.fault if _succeeded(result) else None) or self.error(result)
        except ActionError as error:
            raise Inconclusive(error.code, error.message, details=error.details) from None
        return result

    def deliver(self) -> None:
        """Send a write whose result nobody reads. It is not a form, so a 302 leaves it in doubt."""
        with judged_as(writes=True, subject=f"The {self._call.method}"):
            answer = self.fetch(self.url)
            if answer.status != 303:
                self._check(answer)

    def _check(self, answer: Answer) -> None:
        if answer.status == 409 and self._call.idempotency_key and self._ctx.attempt > 1:
            # This is how a server says that an earlier request with the key is still being processed.
            raise doubt_after(self.error(answer), "An earlier request with this idempotency key")
        if not (_succeeded(answer) or self._is_as_good(answer)):
            raise self.error(answer)
        if answer.fault:
            raise answer.fault

    def _reply(self, answer: Answer, body: Any) -> Reply:
        headers = dict(answer.headers.items())
        # A login sets its cookie on the redirect, and not on the page that this leads to.
        if cookies := self._jar.set_by(self.url):
            headers["set-cookie"] = cookies
        return {"status": answer.status, "headers": headers, "body": body}

    def _is_as_good(self, answer: Answer) -> bool:
        if not self._call.writes:
            return answer.status == 304
        return is_deleted_already(self._call.method, answer.status, reissued=self._ctx.reissued)

    def error(self, answer: Answer) -> ActionError:
        cookies = {value for value in self._jar.values() if len(value) >= _SHORTEST_SECRET_COOKIE}
        return status_error(self._call.method, answer, self._secrets | cookies, self._ctx.now)

    def fetch(
        self, url: httpx.URL, method: str | None = None, etag: str | None = None, *, left_home: bool = False
    ) -> Answer:
        """The answer at the end of any redirects."""
        method = method or self._call.method
        # Only these two repeat a write. What the others say of it is for the caller to judge.
        followed = (301, 302, 303, 307, 308) if method in ("GET", "HEAD") else (307, 308)
        for _ in range(_MOST_REDIRECTS + 1):
            answer = self._send(method, url, etag, trusted=not left_home)
            self._jar.take(answer)
            if answer.status not in followed or "location" not in answer.headers:
                return answer
            url = self.follow(answer, answer.headers["location"])
            # Another host must not be able to steer a request with credentials by redirecting back.
            left_home |= not urls.may_share_credentials(answer.url, url)
        raise ActionError(
            "http.redirect", f"{urls.origin(url)} redirected more than {_MOST_REDIRECTS} times."
        )

    def follow(self, answer: Answer, link: str) -> httpx.URL:
        try:
            url = urls.parse(link, relative_to=answer.url)
        except ActionError:
            message = f"{urls.origin(answer.url)} pointed to something that is not an http or https URL."
            raise ActionError("http.redirect", message) from None
        key = self._connection.api_key
        # Servers copy the query into their links. The key is added again where it belongs.
        return urls.with_query(url, {key.query: None}) if key and key.query else url

    def _points_to_result(self, answer: Answer) -> bool:
        """Whether the answer says that the write was carried out, as a form's redirect does."""
        if answer.status == 302 and self._call.method == "POST":
            with suppress(ActionError):
                return not _is_respelled(answer.url, self.follow(answer, answer.headers.get("location", "")))
            return True
        return answer.status == 303 and self._call.writes

    def _result_after(self, answer: Answer) -> Reply:
        """The write is done, so no failure to fetch its result may fail the step or repeat it."""
        with suppress(ActionError):
            if "location" in answer.headers:
                result = self._fetch_result(answer)
                if _succeeded(result) and not result.fault:
                    return self._reply(result, result_body(result))
        return self._reply(answer, _body_or_null(answer))

    def _fetch_result(self, answer: Answer) -> Answer:
        url = self.follow(answer, answer.headers["location"])
        left_home = not urls.may_share_credentials(self.url, answer.url)
        left_home |= not urls.may_share_credentials(answer.url, url)
        return self.fetch(url, "GET", left_home=left_home)

    def _send(self, method: str, url: httpx.URL, etag: str | None, *, trusted: bool) -> Answer:
        connection = self._connection
        hosts.check_allowed(url.raw_host.decode(), urls.port_of(url), connection.allowed_hosts)
        public_only = self._call.public_only and connection.allowed_hosts is None
        at_home = trusted and urls.may_share_credentials(self._home, url)
        content, own = None, self._step_headers(method, etag)
        if method != self._call.method:
            own.pop("content-type", None)
        elif body := self._body():
            content, own["content-type"] = body
        if not (trusted and urls.may_share_credentials(self.url, url)):
            own = {name: value for name, value in own.items() if name in HARMLESS_HEADERS}
        if at_home and connection.api_key and connection.api_key.query:
            self._secrets.add(connection.api_key.value)
            url = urls.with_query(url, {connection.api_key.query: connection.api_key.value})

        def attempt() -> Answer:
            headers = DEFAULT_HEADERS | (self._connection_headers() if at_home else {}) | own
            if cookie := self._jar.header(url, headers.get("cookie")):
                headers["cookie"] = cookie
            for name, value in headers.items():
                if problem := header_problem(name, value):
                    raise ActionError("http.request", problem)
                if name == "authorization":
                    self._secrets.add(value.rpartition(" ")[2])
            sent = None if content is None else self._sent(content, headers)
            return wire.send(connection, method, url, headers, sent, public_only=public_only, save=self._save)

        answer = attempt()
        if answer.status == 401 and at_home and connection.oauth2:
            # The token may have been revoked early. A 401 had no effect, so even a write can go again.
            oauth.forget_token(connection.oauth2)
            return attempt()
        return answer

    def _sent(self, content: streams.Pieces, headers: dict[str, str]) -> bytes | Iterator[bytes]:
        """Return the body for one request. With files it is a stream, whose length is added to `headers`."""
        whole = [piece for piece in content if isinstance(piece, bytes)]
        if len(whole) == len(content):
            return b"".join(whole)
        streams.check_readable(self._ctx, content)
        # Many servers, S3 among them, refuse a body whose length is not given.
        size_bytes = sum(piece.size if isinstance(piece, File) else len(piece) for piece in content)
        headers["content-length"] = str(size_bytes)
        return self._chunks(content, size_bytes)

    def _chunks(self, content: streams.Pieces, size_bytes: int) -> Iterator[bytes]:
        sent_bytes = 0
        for piece in content:
            for chunk in streams.chunks_of(self._ctx, piece) if isinstance(piece, File) else [piece]:
                yield chunk
                self._ctx.progress(sent_bytes := sent_bytes + len(chunk), size_bytes)

    def _connection_headers(self) -> dict[str, str]:
        credentials = _login(self._home) | auth.credential_headers(self._ctx)
        self._secrets.update(credentials.values())
        return {name.lower(): value for name, value in self._connection.headers.items()} | credentials

    def _step_headers(self, method: str, etag: str | None) -> dict[str, str]:
        headers = {} if self.url.userinfo == self._home.userinfo else _login(self.url)
        headers |= {name.lower(): value for name, value in self._call.headers.items()}
        if self._call.idempotency_key and method == "POST":
            headers["idempotency-key"] = self._call.idempotency_key
        if etag:
            headers["if-none-match"] = etag
        return headers

    def _body(self) -> tuple[streams.Pieces, str] | None:
        given = {n.lower(): v for n, v in (*self._connection.headers.items(), *self._call.headers.items())}
        return bodies.encode(self._call, given.get("content-type"))


def _is_respelled(url: httpx.URL, location: httpx.URL) -> bool:
    """Whether a redirect only adds https, `www.` or a last slash. The server has then done nothing yet."""

    def place(url: httpx.URL) -> tuple[str, str, bytes]:
        return url.host.removeprefix("www."), url.path.rstrip("/"), url.query

    # A server behind a proxy that ends TLS points back to http, and a form often leads back to its own URL.
    is_added = (
        (url.scheme, location.scheme) == ("http", "https")
        or url.host != location.host
        or location.path == f"{url.path}/"
    )
    return is_added and place(url) == place(location)


def _body_or_null(answer: Answer) -> Any:
    with suppress(ActionError):
        return None if answer.fault else result_body(answer)
    return None


def _succeeded(answer: Answer) -> bool:
    return 200 <= answer.status < 300


def _login(url: httpx.URL) -> dict[str, str]:
    return {"authorization": oauth.basic(url.username, url.password)} if url.userinfo else {}
