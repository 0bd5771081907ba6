"""A Celery app with no tasks yet, whose broker is the store's Redis."""

from collections.abc import Iterable
from typing import Any

from celery import Celery
from celery.loaders.app import AppLoader

from workfile_celery.project.settings import Settings
from workfile_celery.store import messages
from workfile_celery.store.connection import Broker, Location
from workfile_celery.worker.celery_patches.broker import connection_to


class _App(Celery):  # type: ignore[misc]
    """Connects to its own `broker_url`, which another app's CELERY_BROKER_URL would otherwise override.

    `broker_read_url` and `broker_write_url` would do that, but older workers tell Flower their passwords.
    """

    # Unlike the setting, this outranks another app's CELERY_RESULT_BACKEND.
    backend_cls = "disabled"

    def _connection(self, _url: str, *arguments: Any, **options: Any) -> Any:
        return super()._connection(self.conf.changes["broker_url"], *arguments, **options)


class _Loader(AppLoader):  # type: ignore[misc]
    """Reads no CELERY_CONFIG_MODULE. That has another app's settings, such as its time limit."""

    def read_configuration(self, *_: object, **__: object) -> None:
        return None


def bare_app(settings: Settings, action_queues: Iterable[str], *, at_primary: bool) -> Celery:
    assert settings.redis_url is not None
    location = Location(settings.redis_url, settings.namespace)
    app = _App("workfile", set_as_current=False, fixups=[], loader=_Loader)
    app.conf.update(_configuration(location.broker(at_primary=at_primary), action_queues))
    app.amqp.Connection = connection_to(location)
    return app


def _configuration(broker: Broker, action_queues: Iterable[str]) -> dict[str, Any]:
    queues = dict.fromkeys([messages.CONTROL_QUEUE, messages.DEFAULT_QUEUE, *sorted(action_queues)])
    return {
        "broker_url": broker.url,
        "broker_use_ssl": broker.tls,
        "broker_transport_options": {
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_keepalive": True,
            "socket_connect_timeout": 3,
            # A machine that dies closes no connection. Without these, a worker would wait on it for ever.
            "socket_timeout": 4,
            "health_check_interval": 5,
            **broker.transport_options,
        },
        "broker_connection_retry_on_startup": True,
        "worker_consumer": "workfile_celery.worker.celery_patches.consumer:EagerConsumer",
        "worker_enable_prefetch_count_reduction": False,
        "broker_channel_error_retry": True,
        "task_queues": {name: {"exchange": name, "routing_key": name} for name in queues},
        "task_default_queue": messages.DEFAULT_QUEUE,
        "task_acks_late": False,
        "task_ignore_result": True,
        "worker_disable_rate_limits": True,
        # It cancels only tasks that are acknowledged late, so here it just silences a warning.
        "worker_cancel_long_running_tasks_on_connection_loss": True,
        "worker_detect_quorum_queues": False,
        "accept_content": ["json"],
    }
