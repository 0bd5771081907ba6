"""Changing a run: cancel, resolve, send an event, retry."""

from typing import Final, Literal

from fastapi import Request, Response
from msgspec import UNSET

from workfile_celery.client import events, retries, runs
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.yaml import load_data
from workfile_celery.plan.values import Value
from workfile_celery.runtime.progress import Progress
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.server.access import ServerSession, visible_run
from workfile_celery.server.dashboard import forms
from workfile_celery.server.dashboard.forms import Control
from workfile_celery.server.dashboard.logins import Form, Operator
from workfile_celery.server.dashboard.pages import done, new_router, number, page

_RESOLUTIONS: Final[dict[Literal["value", "retry", "fail"], str]] = {
    "value": "Resolved with that result.",
    "retry": "It runs again.",
    "fail": "It was let fail.",
}

router = new_router()


@router.post("/runs/{id}/cancel")
def cancel(key: Operator, session: ServerSession, id: str) -> Response:
    visible_run(session, key, id)
    return done("Cancelling." if runs.cancel(session, id, by=key.by) else "The run had already ended.")


@router.post("/runs/{id}/resolve")
def resolve(key: Operator, session: ServerSession, id: str, form: Form) -> Response:
    visible_run(session, key, id)
    how = next((each for each in _RESOLUTIONS if each == form.get("how")), None)
    if how is None:
        raise WorkfileError("request.invalid", "Choose a result, a retry or a failure.")
    value = _json(session, form.get("value", ""), "result") if how == "value" else None
    runs.resolve(session, id, form.get("path", ""), how, value, by=key.by, hold=number(form, "hold"))
    return done(_RESOLUTIONS[how])


@router.post("/runs/{id}/event")
def send_event(key: Operator, session: ServerSession, id: str, form: Form) -> Response:
    visible_run(session, key, id)
    name, payload = form.get("event", ""), _json(session, form.get("payload", ""), "payload")
    sent = events.emit(session, name, payload, run=id, step=form.get("path") or None)
    return done(f"Sent {name}." if sent.woken else f"Sent {name}, but no wait has taken it. Does it match?")


def _json(session: Session, text: str, subject: str) -> Value:
    if not text.strip():
        raise WorkfileError("request.invalid", f"Give the {subject} as JSON, or null if there is none.")
    return load_data(text, subject, session.project.limits, "json")


def _controls(session: Session, id: str) -> tuple[Control, Control | None]:
    """For the inputs and the payload of the run's retry."""
    view = Progress(session.runtime, id).refresh()
    workflow = session.runtime.programs.plan(view.digest).workflow
    entry = next((each for each in workflow.triggers if each.name == view.entry), None)
    return forms.inputs_control(workflow), forms.control_for("payload", entry.payload) if entry else None


@router.get("/runs/{id}/retry")
def retry_form(request: Request, key: Operator, session: ServerSession, id: str) -> Response:
    run = visible_run(session, key, id)
    preview, problem = None, None
    try:
        preview = retries.retry(session, id, RetryRequest(), force=True, preview=True)
    except WorkfileError as refusal:
        problem = refusal.message
    inputs, payload = _controls(session, id)
    repeats = retries.summarise(preview.repeats) if preview else []
    return page(
        request,
        "retry.html",
        run=run,
        preview=preview,
        problem=problem,
        repeats=repeats,
        inputs=inputs,
        payload=payload,
    )


@router.post("/runs/{id}/retry")
def retry(key: Operator, session: ServerSession, id: str, form: Form) -> Response:
    visible_run(session, key, id)
    inputs, payload = (
        forms.value_of(control, form, session.project.limits) if control else UNSET
        for control in _controls(session, id)
    )
    if inputs is not UNSET and not isinstance(inputs, dict):
        raise WorkfileError("invocation.inputs", "The inputs to change must be a JSON object.")
    start = form.get("from", "").strip()
    asked = RetryRequest([start] if start else [], inputs=inputs or {}, payload=payload, by=key.by)
    retried = retries.retry(session, id, asked, force=form.get("force") == "yes")
    return done("It had already been retried." if retried.existed else "Retrying.", f"/runs/{retried.run}")
