"""What holds for every request, whichever route takes it: a bound on its body, and safe headers."""

import asyncio
from typing import Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workfile_celery.server.services import Services

_LONGEST_SILENCE_S: Final = 30
_OWN_LIMIT: Final = "workfile.body_bytes"


def allow_body_of(scope: Scope, limit_bytes: int) -> None:
    """Replace the bound on this request's body, for a route that streams it and has checked its key."""
    scope[_OWN_LIMIT] = limit_bytes


class Envelope:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["workfile.services"] = self._services
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received, is_whole = 0, False
        declared = int(Headers(scope=scope).get("content-length", 0))

        async def receive_bounded() -> Message:
            nonlocal received, is_whole
            if is_whole:
                return await receive()
            limit = scope.get(_OWN_LIMIT, self._services.body_bytes)
            if declared <= limit:
                message = await _next_part(receive)
                is_whole = not message.get("more_body")
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            # FastAPI would report any other exception as a malformed body.
            raise HTTPException(413, f"The body is larger than {limit} bytes.")

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("X-Content-Type-Options", "nosniff")
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        return await self._app(scope, receive_bounded, send_marked)


async def _next_part(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(_LONGEST_SILENCE_S):
            return await receive()
    except TimeoutError:
        message = f"No more of the body came for {_LONGEST_SILENCE_S} s."
        raise HTTPException(408, message, {"Connection": "close"}) from None
