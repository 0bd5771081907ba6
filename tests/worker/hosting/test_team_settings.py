"""Settings that the team wrote for its own processes, which a worker finds around it."""

import pytest

from tests.support.waiting import wait_until
from tests.worker.hosting.support import celery, run, team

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


@pytest.mark.parametrize("limit", ["task_time_limit", "CELERYD_TASK_TIME_LIMIT"])
def test_the_variables_of_the_teams_app_configure_that_app_alone(tmp_path, redis_server, limit):
    actions = """
    import time, celery
    shop = celery.Celery("shop")

    @app.action(effect="read")
    def slow(ctx: Context) -> list[str]:
        time.sleep(2.5)
        return [str(shop.conf.task_time_limit), shop.conf.result_backend]
    """
    env = {"CELERY_CONFIG_MODULE": "shop_config", "CELERY_RESULT_BACKEND": "not-installed"}
    with team(tmp_path, redis_server, actions, {"shop_config.py": f"{limit} = 1"}, env=env) as deployment:
        deployment.start_worker()
        ended = run(
            deployment, "steps: [{a: {app.slow: null, retry: {attempts: 1}}}]\noutputs: {a: '{{ a }}'}"
        )
        assert ended["outputs"] == {"a": ["1", "not-installed"]}
