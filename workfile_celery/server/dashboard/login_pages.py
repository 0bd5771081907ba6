"""Logging in and out."""

import re
from typing import Final

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from workfile_celery.errors import WorkfileError
from workfile_celery.server import keys
from workfile_celery.server.access import ServerSession
from workfile_celery.server.dashboard import logins
from workfile_celery.server.dashboard.logins import Form, Viewer
from workfile_celery.server.dashboard.pages import done, new_router, page
from workfile_celery.server.services import services_of

# Browsers take `//host` and `/\host` for another site.
_OWN_PATH: Final = re.compile(r"/(?![/\\])[!-~]*")

router = new_router()


@router.get("/login")
def login_form(request: Request, next: str = "/") -> Response:
    return _form(request, next, "", 200)


@router.post("/login")
def log_in(request: Request, session: ServerSession, form: Form) -> Response:
    next = form.get("next", "/")
    try:
        logins.check_csrf(request, form.get("csrf_token", ""))
    except WorkfileError:
        return _form(request, next, "The form was out of date. Try again.", 403)
    key = keys.authenticate(session.store, form.get("key", "").strip())
    if key is None:
        return _form(request, next, "This key is unknown or revoked.", 401)
    services_of(request).key_rates.take(key.id)
    logins.close_login(session.store, logins.secret_of(request))
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)
    logins.set_secret(request, response, logins.open_login(session.store, key))
    return response


@router.post("/logout")
def log_out(request: Request, _: Viewer, session: ServerSession) -> Response:
    logins.close_login(session.store, logins.secret_of(request))
    response = done("", "/login")
    logins.set_secret(request, response, "")
    return response


def _form(request: Request, next: str, problem: str, status: int) -> Response:
    secret = logins.secret_of(request) or logins.new_secret()
    token = logins.csrf_token(secret)
    response = page(request, "login.html", status, next=next, problem=problem, csrf_token=token)
    # Another site's request comes without the cookie, and must not replace it.
    if secret != logins.secret_of(request) and request.method == "GET":
        logins.set_secret(request, response, secret)
    return response
