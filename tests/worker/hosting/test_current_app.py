"""Where a task goes when an action sends it."""

import json
from base64 import b64decode

import pytest

from tests.support.waiting import wait_until
from tests.worker.hosting.support import POOLS, run, start_worker, team

pytestmark = pytest.mark.slow


def app_module(name, options=""):
    return f"""
        import os
        from celery import Celery
        app = Celery({name!r}, broker=os.environ["WORKFILE_REDIS_URL"], {options})
        app.conf.task_default_queue = os.environ["WORKFILE_NAMESPACE"] + "-{name}"
        """


TASKS = """
    import os
    from celery import shared_task

    @shared_task(name="mail")
    def mail(how): ...
    """
SENDERS = """
    import asyncio, threading, celery, tasks

    @app.action
    def plain(ctx: Context) -> None:
        tasks.mail.delay("plain")
        celery.signature("mail", ["signature"]).delay()
        celery.group(tasks.mail.s("group")).delay()
        thread = threading.Thread(target=lambda: tasks.mail.delay("thread"))
        thread.start()
        thread.join()

    @app.action
    async def awaited(ctx: Context) -> None:
        tasks.mail.delay("async")
        await asyncio.to_thread(lambda: tasks.mail.delay("to_thread"))
    """
BOTH = "steps: [{a: {app.plain: null}}, {b: {app.awaited: null}}]"
ALL = ["async", "group", "plain", "signature", "thread", "to_thread"]


def sent(deployment, redis_server, queue):
    messages = redis_server.client().lrange(f"{deployment.namespace}-{queue}", 0, -1)
    return sorted(json.loads(b64decode(json.loads(message)["body"]))[0][0] for message in messages)


@pytest.mark.parametrize("pool", POOLS)
def test_the_only_app_gets_every_task_on_every_pool(tmp_path, redis_server, pool):
    files = {"shop.py": app_module("shop"), "tasks.py": TASKS}
    with team(tmp_path, redis_server, f"    import shop{SENDERS}", files) as deployment:
        start_worker(deployment, pool)
        assert run(deployment, BOTH)["status"] == "succeeded"
        assert sent(deployment, redis_server, "shop") == ALL


def test_celery_app_chooses_among_several_and_its_task_modules_are_imported(tmp_path, redis_server):
    files = {
        "shop.py": app_module("shop", "include=['reports']"),
        "other.py": app_module("other"),
        "tasks.py": TASKS,
        "reports.py": """
            import os
            from celery import shared_task

            @shared_task(name="report", queue=os.environ["WORKFILE_NAMESPACE"] + "-slow")
            def report(how): ...
            """,
    }
    by_name = """
    @app.action
    def by_name(ctx: Context) -> None:
        celery.signature("report", ["by name"]).delay()
    """
    actions = f"    import other{SENDERS}{by_name}"
    with team(tmp_path, redis_server, actions, files, config='celery_app = "shop:app"') as deployment:
        deployment.start_worker()
        assert run(deployment, BOTH.replace("]", ", {c: {app.by_name: null}}]"))["status"] == "succeeded"
        queues = [sent(deployment, redis_server, queue) for queue in ("shop", "slow", "other")]
        assert queues == [ALL, ["by name"], []]


@pytest.mark.parametrize(
    ("imports", "found"), [("shop, other", "several Celery apps (other, shop)"), ("os", "no Celery app")]
)
def test_a_task_is_refused_when_its_app_is_not_known(tmp_path, redis_server, imports, found):
    files = {"shop.py": app_module("shop"), "other.py": app_module("other"), "tasks.py": TASKS}
    actions = f"""
    import celery, tasks, {imports}

    @app.action(effect="read")
    def send(ctx: Context, how: str) -> None:
        mail = tasks.mail.s(how)
        {{"task": mail, "group": celery.group(mail), "chain": mail | mail}}[how].delay()
    """
    with team(tmp_path, redis_server, actions, files) as deployment:
        deployment.start_worker()
        for how in ("task", "group", "chain"):
            step = f"{{app.send: {{how: {how}}}, retry: {{attempts: 1}}}}"
            message = run(deployment, f"steps: [{{a: {step}}}]")["error"]["message"]
            assert found in message and "celery_app = " in message
        assert sent(deployment, redis_server, "shop") == sent(deployment, redis_server, "other") == []


def test_an_app_that_an_action_imports_for_itself_stays_current(tmp_path, redis_server):
    actions = """
    @app.action
    def send(ctx: Context) -> None:
        import shop, tasks
        tasks.mail.delay(ctx.step)
    """
    files = {"shop.py": app_module("shop"), "tasks.py": TASKS}
    with team(tmp_path, redis_server, actions, files) as deployment:
        deployment.start_worker(concurrency=1)
        assert (
            run(deployment, "steps: [{a: {app.send: null}}, {b: {app.send: null}}]")["status"] == "succeeded"
        )
        assert sent(deployment, redis_server, "shop") == ["a", "b"]


@pytest.mark.parametrize("pool", POOLS)
def test_a_task_that_a_signal_handler_sends_goes_to_the_teams_app(tmp_path, redis_server, pool):
    actions = """
    import threading, shop, tasks
    from celery import signals

    def send_at(name):
        def send(**_):
            tasks.mail.delay(name)
            thread = threading.Thread(target=lambda: tasks.mail.delay(f"{name} thread"))
            thread.start()
            thread.join()

        getattr(signals, name).connect(send, weak=False)

    for name in ("worker_ready", "task_prerun", "task_failure"):
        send_at(name)
    signals.worker_process_init.connect(lambda **_: tasks.mail.delay("process"), weak=False)

    @app.action
    def decline(ctx: Context) -> None:
        raise ActionError("app.declined", "No.")
    """
    names = ["worker_ready", "task_prerun", "task_failure"]
    wanted = {name + where for name in names for where in ("", " thread")}
    wanted |= {"process"} if pool in ("prefork", "solo") else set()
    files = {"shop.py": app_module("shop"), "tasks.py": TASKS}
    with team(tmp_path, redis_server, actions, files) as deployment:
        start_worker(deployment, pool, concurrency=1)
        assert run(deployment, "steps: [{a: {app.decline: null}}]")["status"] == "failed"
        wait_until(lambda: set(sent(deployment, redis_server, "shop")) == wanted)
