"""The page of a wait's link. It needs no login, for the URL is the credential, and only a POST acts."""

import string
from pathlib import Path
from typing import Final

import jinja2
from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse

from workfile_celery.client import links
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.runtime.links import ROUTE, link_of
from workfile_celery.server import errors
from workfile_celery.server.services import Services, services_of

router = APIRouter(prefix=ROUTE, include_in_schema=False)

_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex, nofollow",
}
_PAGE: Final = jinja2.Template(
    Path(__file__).with_name("link_page.html").read_text(encoding="utf-8"), autoescape=True
)


@router.api_route("/{token:path}", methods=["GET", "HEAD", "POST"])
def link_page(request: Request, token: str) -> Response:
    try:
        # A link is often copied with the full stop or the bracket that followed it.
        token = token.strip(string.punctuation + string.whitespace)
        return _answer(services_of(request), token, acts=request.method == "POST")
    except WorkfileError as refusal:
        if errors.status_of(refusal) != 429:
            refusal = errors.unavailable("A link could not be answered.", refusal)
        text = "Open the link again in a moment. If you have just answered, it will say whether that counted."
        response = _page(errors.status_of(refusal), "This cannot be done just now", text)
        response.headers.update(errors.headers_of(refusal))
        return response


def _answer(services: Services, token: str, *, acts: bool) -> Response:
    runtime = services.session.runtime
    ref = link_of(runtime.store.codec, token)
    if ref is None:
        return _page(404, "This link is not valid", "A part of it may be missing. Copy the whole link.")
    # Counted apart, so that no scanner can keep a person from answering.
    services.hook_rates.take(("link", ref, acts))
    found = links.follow(runtime, ref) if acts else links.look(runtime, ref)
    if found is None:
        text = "It has expired, or the request has been settled or withdrawn. Nothing was changed."
        return _page(410, "This link no longer works", text)
    if isinstance(found, links.Open):
        text = found.link.prompt or "Nothing happens until you press the button."
        return _page(200, "Please confirm", text, button=found.link.label)
    at = times.timestamp_at(found.at_ms)
    answer = f"“{found.label}” was recorded on {at[:10]} at {at[11:16]} UTC."
    fate = links.fate(runtime, ref, found)
    if fate == "unused":
        text = f"{answer} It did not count, because the request was settled in another way or withdrawn."
        return _page(410, "The answer was not used", text)
    if found.name != ref.name:
        return _page(409, "This was already answered", f"{answer} This link has changed nothing.")
    if fate == "kept":
        text = (
            f"{answer} The request has not taken it up yet. Open this link later to see whether it counted."
        )
        return _page(200, "The answer is waiting to be used", text)
    return _page(200, "The answer is recorded", f"{answer} You can close this page.")


def _page(status: int, heading: str, text: str, button: str | None = None) -> Response:
    html = _PAGE.render(heading=heading, text=text, button=button)
    return HTMLResponse(html.encode(errors="replace"), status, _HEADERS)
