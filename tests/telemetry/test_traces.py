"""Traces as a collector receives them."""

import socket
import subprocess
import sys

import pytest

from tests.support.deployment import Deployment
from tests.support.waiting import wait_until
from tests.telemetry.collector import Collector
from tests.telemetry.support import BIG, BLURT, SECRET
from workfile_celery.client import retries
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.telemetry import tracing

ERROR = 2


def outline(spans):
    """Each span as the names from the root down to it."""
    by_id = {span.span_id: span for span in spans}
    assert len(by_id) == len(spans)

    def line(span):
        return f"{line(by_id[span.parent_span_id])} > {span.name}" if span.parent_span_id else span.name

    return sorted(map(line, spans))


@pytest.fixture
def traced(watched):
    store = watched.session.store
    wait_until(lambda: store.command("EXISTS", store.keys("ended_to_trace")), 60, "the beat")
    return watched


@pytest.mark.slow
def test_one_trace_follows_a_run_across_workers_loops_waits_and_a_child(traced):
    traced.write("steps: [{gold: {bank.count_gold: {}}}]", "inner")
    run = traced.launch(
        """
        steps:
          - each: {wf.for_each: [1, 2], as: n, steps: [{echo: {bank.echo: {}}}]}
          - nap: {wf.wait: {for: 50ms}}
          - child: {wf.call: inner.yaml}
        """,
        "outer",
    )
    run.outputs()
    spans = traced.collector.trace(run.id, 11)
    assert outline(spans) == [
        "run outer",
        "run outer > step child",
        "run outer > step child > run inner",
        "run outer > step child > run inner > step gold",
        "run outer > step child > run inner > step gold > bank.count_gold",
        "run outer > step each",
        *["run outer > step each > step echo"] * 2,
        *["run outer > step each > step echo > bank.echo"] * 2,
        "run outer > step nap",
    ]
    assert len({span.trace_id for span in spans}) == 1
    assert len({span.about["worker"] for span in spans if "worker" in span.about}) == 2
    assert {span.service for span in spans} == {"workfile"}
    [nap] = [span for span in spans if span.name == "step nap"]
    assert nap.end_time_unix_nano - nap.start_time_unix_nano >= 50_000_000


@pytest.mark.slow
def test_a_hold_and_its_resolution_are_in_the_trace_of_a_run_that_a_client_ends(traced):
    run = traced.launch("steps: [{pay: {bank.mishap: {kind: doubt}}}]")
    run.until("held")
    [attempt] = traced.collector.trace(run.id, 1)
    assert (attempt.about["error.type"], attempt.status.message) == ("action.unknown", "No reply came.")
    run.resolve("pay", "value", {"id": "by hand"})
    [step] = [span for span in traced.collector.trace(run.id, 3) if span.name == "step pay"]
    assert [name for name, _ in step.notes] == ["attempt_claimed", "attempt_unknown", "held", "resolved"]
    assert (step.about["outcome"], step.status.code) == ("succeeded", 0)


@pytest.mark.slow
def test_a_secret_in_a_url_a_header_an_exception_and_upper_case_is_in_no_span(traced):
    run = traced.launch(BLURT, inputs={"pin": SECRET})
    run.ended()
    spans = traced.collector.trace(run.id, 3)
    assert all(span.status.code == ERROR and "RuntimeError" in span.status.message for span in spans)
    assert not any(b"sesame" in body.lower() for body in traced.collector.bodies)


@pytest.mark.slow
def test_a_failure_message_that_is_a_secret_is_in_no_span(traced):
    text = """
        inputs: {pin: {type: string, required: true, sensitive: true}}
        steps: [{no_good: {wf.fail: pin.bad, message: "Bad {{ inputs.pin }}"}}]"""
    run = traced.launch(text, inputs={"pin": SECRET})
    run.ended()
    assert {span.about["error.type"] for span in traced.collector.trace(run.id, 2)} == {"pin.bad"}
    assert not any(b"sesame" in body.lower() for body in traced.collector.bodies)


@pytest.mark.slow
def test_a_payload_is_in_no_span_and_a_large_integer_in_an_error_is_exact(traced):
    text = """
        inputs: {n: {type: int, required: true}}
        steps:
          - echo: {bank.echo: {value: ["the-payload", "{{ inputs.n }}"]}}
          - no_good: {wf.fail: too.big, message: "It is {{ inputs.n }}"}"""
    run = traced.launch(text, inputs={"n": BIG})
    run.ended()
    messages = {span.status.message for span in traced.collector.trace(run.id, 4)}
    assert messages == {"", f"It is {BIG}"}
    assert not any(b"the-payload" in body for body in traced.collector.bodies)


@pytest.mark.slow
def test_a_retry_links_to_the_run_that_it_repeats(traced):
    run = traced.launch("steps: [{pay: {bank.mishap: {kind: declined}}}]")
    run.ended()
    again = retries.retry(traced.session, run.id, RetryRequest())
    [first], [second] = (
        [span for span in traced.collector.trace(id, 3) if not span.parent_span_id]
        for id in (run.id, again.run)
    )
    assert [(link.trace_id, link.span_id) for link in second.links] == [(first.trace_id, first.span_id)]


@pytest.mark.slow
def test_a_run_with_more_steps_than_the_exporters_queue_loses_none(traced):
    text = "inputs: {all: {type: 'list[int]', required: true}}\n"
    text += "steps: [{each: {wf.for_each: '{{ inputs.all }}', as: n, steps: [{it: '{{ n }}'}]}}]"
    run = traced.launch(text, inputs={"all": list(range(6000))})
    run.until("succeeded")
    assert len(traced.collector.trace(run.id, 6002)) == 6002


@pytest.mark.slow
def test_sampling_keeps_whole_runs_and_stopping_sends_what_is_left(tmp_path, redis_server):
    with Collector() as collector:
        env = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
        env |= {"OTEL_BSP_SCHEDULE_DELAY": 3_600_000, "OTEL_SERVICE_NAME": "orders"}
        with Deployment(tmp_path, redis_server.url, env=collector.env | env) as own:
            processes, store = [own.start_worker(), own.start_beat()], own.session.store
            wait_until(lambda: store.command("EXISTS", store.keys("ended_to_trace")), 60)
            for run in [own.launch("steps: [{a: {bank.echo: {}}}]", "sampled") for _ in range(40)]:
                run.until("succeeded")
            wait_until(lambda: store.command("LLEN", store.keys("ended_to_trace")) == 1)
            assert [process.terminate() for process in processes] == [0, 0]
    runs = [span.about["run_id"] for span in collector.spans]
    assert 0 < len(set(runs)) < 40
    assert {runs.count(run) for run in runs} == {3}
    assert {span.service for span in collector.spans} == {"orders"}


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_no_run_and_no_stop(tmp_path, redis_server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        env |= {"OTEL_BSP_SCHEDULE_DELAY": 1, "OTEL_EXPORTER_OTLP_TIMEOUT": 3600, "no_proxy": "127.0.0.1"}
        with Deployment(tmp_path, redis_server.url, env=env) as own:
            processes = [own.start_worker(), own.start_beat()]
            for _ in range(3):
                own.launch("steps: [{a: {bank.echo: {}}}, {b: {wf.wait: {for: 100ms}}}]").outputs()
            assert [process.terminate() for process in processes] == [0, 0]


def test_while_traces_are_off_nothing_is_imported_or_kept(tmp_path, redis_server):
    with Deployment(tmp_path, redis_server.url) as own:
        own.launch("steps: []").outputs()
        assert "ended-to-trace" not in own.stored_keys()
        script = """if True:
            import sys, workfile_celery.worker.app
            from workfile_celery.client.session import Session
            from workfile_celery.worker.process import WorkerProcess
            from workfile_celery.worker.hosting.host_app import HostApp
            project = Session().project
            WorkerProcess(project, Session().settings, Session().runtime.witness, HostApp(project))
            print([name for name in sys.modules if name.startswith("opentelemetry.exporter")])"""
        assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=own.env) == b"[]\n"


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "asks for grpc"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "could not be set up"),
    ],
)
def test_what_turns_traces_off(monkeypatch, caplog, name, value, warning):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"])
        monkeypatch.setenv(name, value)
        assert tracing.open_spans(None) is None
    assert warning in caplog.text if warning else not caplog.text


def test_a_missing_extra_is_named(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1")
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http", None)
    assert tracing.open_spans(None) is None
    assert "workfile-celery[otel]" in caplog.text
