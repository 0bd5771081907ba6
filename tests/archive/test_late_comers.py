"""Requests and readers that come to a run only after it has moved."""

import threading

from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.archive.support import FAILS, SUCCEEDS, listed, once_before
from tests.support.waiting import wait_until
from workfile_celery.project.workflow_files import plan_of
from workfile_celery.runtime.starting import register
from workfile_celery.store import runs
from workfile_celery.store.measures import take_ended
from workfile_celery.telemetry import spans
from workfile_celery.telemetry.ended_runs import EndedRuns


def test_a_start_that_was_held_up_does_not_create_its_run_again(archiving, monkeypatch):
    store, sent = archiving.session.store, []
    send = store.replicated
    monkeypatch.setattr(store, "replicated", lambda *call, **p: sent.append((call, p)) or send(*call, **p))
    run = archiving.launch(SUCCEEDS, "shop")
    [(call, parameters)] = [each for each in sent if each[0][1] == "start"]
    plan = plan_of(archiving.session.project, archiving.write(SUCCEEDS, "shop"))
    assert archiving.move() == 1
    # As another run of the plan would keep it.
    register(archiving.session.runtime, plan)
    assert send(*call, **parameters)[0] == b"late"
    assert archiving.in_redis(run.id) == []


def test_a_start_that_is_resent_finds_its_run_in_the_archive(archiving, monkeypatch):
    store = archiving.session.store
    send = store.replicated

    def twice(work, name, **parameters):
        if name == "start":
            monkeypatch.setattr(store, "replicated", send)
            send(work, name, **parameters)
            assert archiving.move() == 1
        return send(work, name, **parameters)

    monkeypatch.setattr(store, "replicated", twice)
    run = archiving.launch(SUCCEEDS)
    assert (listed(archiving), archiving.in_redis(run.id)) == ([run.id], [])


def test_a_start_that_other_runs_have_overtaken_creates_its_run(archiving, monkeypatch):
    once_before(monkeypatch, runs, "start", lambda: (archiving.launch(FAILS), archiving.move()))
    run = archiving.launch(SUCCEEDS)
    assert (len(listed(archiving)), archiving.in_redis(run.id)) == (2, [run.id])


def test_an_archived_run_is_traced(archiving, monkeypatch):
    store, exporter, stop = archiving.session.store, InMemorySpanExporter(), threading.Event()
    monkeypatch.setattr(spans, "OTLPSpanExporter", lambda: exporter)
    monkeypatch.setattr(spans, "BatchSpanProcessor", SimpleSpanProcessor)
    take_ended(store, 1)
    run = archiving.launch(FAILS, "shop")
    assert archiving.move() == 1
    tracing = threading.Thread(target=EndedRuns(store, spans.Spans(store)).export_until, args=[stop])
    tracing.start()
    try:
        wait_until(lambda: len(exporter.get_finished_spans()) == 2)
    finally:
        stop.set()
        tracing.join()
    step, whole = exporter.get_finished_spans()
    assert (step.name, whole.name, step.parent.span_id) == ("step no", "run shop", whole.context.span_id)
    assert (whole.attributes["workfile.run_id"], whole.attributes["workfile.outcome"]) == (run.id, "failed")
