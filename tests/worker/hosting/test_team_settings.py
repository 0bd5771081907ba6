"""Settings that the team wrote for its own processes, which a worker finds around it."""

import pytest

from tests.support.waiting import wait_until
from tests.worker.hosting.support import celery, team

pytestmark = pytest.mark.slow

LOGGING = {
    "version": 1,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"]},
}
FAILING_HOOK = """
    @app.on_process_start
    def start():
        raise OSError("no licence")

    @app.action
    def work(ctx: Context) -> None: ...
    """
IN_A_SIGNAL = f"""
    import celery.signals, logging.config

    @celery.signals.setup_logging.connect
    def set_up(**_):
        logging.config.dictConfig({LOGGING})
    """


@pytest.mark.parametrize(
    ("actions", "settings", "pool"),
    [("", f"LOGGING = {LOGGING}", "prefork"), (IN_A_SIGNAL, "", "prefork"), (IN_A_SIGNAL, "", "threads")],
    ids=["django", "signal", "signal on threads"],
)
def test_logging_that_disables_existing_loggers_does_not_silence_the_fleet(
    tmp_path, redis_server, actions, settings, pool
):
    files, env = {"settings.py": settings}, {"DJANGO_SETTINGS_MODULE": "settings"}
    with team(tmp_path, redis_server, FAILING_HOOK + actions, files, env=env) as deployment:
        worker = celery(deployment, "worker", "--beat", "--pool", pool, "--concurrency", 1)
        deployment.json("run", deployment.write("steps: [{a: {app.work: null}}]"), "--detach")
        wait_until(lambda: "OSError: no licence" in worker.log() and "The beat is running" in worker.log())
