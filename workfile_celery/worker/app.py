"""The Celery app: stock workers, set up so that leases, not the broker, do all redelivery."""

import os
import ssl
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from celery import Celery, signals

from workfile_celery.project import Project
from workfile_celery.project.settings import Settings
from workfile_celery.runtime import decider
from workfile_celery.store import messages
from workfile_celery.store.keys import Keys
from workfile_celery.worker import attempts, interrupts, logs
from workfile_celery.worker.process import WorkerProcess


def create_app(project: Project, settings: Settings) -> Celery:
    assert settings.redis_url is not None
    app = Celery("workfile", set_as_current=False, fixups=[])
    app.conf.update(_configuration(settings.redis_url, settings.namespace, project.action_queues()))
    processes: dict[int, WorkerProcess] = {}

    def this_process() -> WorkerProcess:
        # Connections and threads do not survive a fork.
        pid = os.getpid()
        return processes.get(pid) or processes.setdefault(pid, WorkerProcess(project, settings))

    @app.task(name=messages.ATTEMPT_TASK, shared=False)  # type: ignore[untyped-decorator]
    def attempt(**ref: Any) -> None:
        known = {name: ref[name] for name in messages.AttemptRef.__struct_fields__ if name in ref}
        attempts.perform(this_process(), msgspec.convert(known, messages.AttemptRef))

    @app.task(name=messages.DECIDE_TASK, shared=False)  # type: ignore[untyped-decorator]
    def decide(run: str, **_later_fields: Any) -> None:
        decider.decide(this_process().runtime, run)

    main_pid = os.getpid()
    signals.worker_process_init.connect(
        lambda **_: interrupts.enable(own_process=os.getpid() != main_pid), weak=False
    )
    logs.install()
    return app


def _configuration(redis_url: str, namespace: str, action_queues: Iterable[str]) -> dict[str, Any]:
    queues = dict.fromkeys([messages.CONTROL_QUEUE, messages.DEFAULT_QUEUE, *sorted(action_queues)])
    broker_url = _broker_url(redis_url)
    return {
        # Unlike `broker_url`, these two are not overridden by another app's CELERY_BROKER_URL.
        "broker_read_url": broker_url,
        "broker_write_url": broker_url,
        "broker_url": broker_url,
        "broker_use_ssl": _tls_options(redis_url),
        "broker_transport_options": {
            "global_keyprefix": Keys(namespace)("queue", ""),
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_keepalive": True,
        },
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "task_queues": {name: {"exchange": name, "routing_key": name} for name in queues},
        "task_default_queue": messages.DEFAULT_QUEUE,
        "task_acks_late": False,
        "task_ignore_result": True,
        "worker_disable_prefetch": True,
        "worker_disable_rate_limits": True,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_detect_quorum_queues": False,
        "accept_content": ["json"],
    }


def _broker_url(redis_url: str) -> str:
    parts = urlsplit(redis_url)
    options = {name: values[-1] for name, values in parse_qs(parts.query).items()}
    if parts.scheme == "unix":
        return f"redis+socket://{parts.netloc}{parts.path}?virtual_host={options.get('db', 0)}"
    return f"{parts.scheme}://{parts.netloc}/{options.get('db') or parts.path.strip('/') or 0}"


def _tls_options(redis_url: str) -> dict[str, Any] | None:
    """As redis-py reads the URL. Left to itself, kombu would not check the server's certificate."""
    parts = urlsplit(redis_url)
    if parts.scheme != "rediss":
        return None
    given: dict[str, Any] = {
        name: v[-1] for name, v in parse_qs(parts.query).items() if name.startswith("ssl_")
    }
    demands = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL}
    given["ssl_cert_reqs"] = demands.get(given.get("ssl_cert_reqs", ""), ssl.CERT_REQUIRED)
    given["ssl_check_hostname"] = given.get("ssl_check_hostname", "").lower() not in (
        "0",
        "f",
        "false",
        "n",
        "no",
    )
    return given
