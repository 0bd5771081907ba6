"""A client that a module makes as it is imported, in the processes that web servers and Celery run."""

import subprocess
import sys
import textwrap

import pytest

ECHO = "{inputs: {n: int}, steps: [{e: {bank.echo: {value: '{{ inputs.n }}'}}}], outputs: {n: '{{ e }}'}}"
WAITS = "steps: [{w: {wf.wait_for: {event.received: {name: nudge}}}}]"

FORKS = """
    import asyncio, os, sys, threading, traceback
    from pathlib import Path
    from workfile_celery import AsyncClient, Client

    client, async_client, loop = Client(), AsyncClient(), asyncio.new_event_loop()

    async def echo(n):
        return await (await async_client.start(Path(sys.argv[1]), {"n": n})).result(60)

    def work(first, run):
        for n in range(first, first + 5):
            assert client.start(Path(sys.argv[1]), {"n": n}).result(60) == {"n": n}
            assert run(echo(-n)) == {"n": -n}

    work(0, loop.run_until_complete)
    # As the fork finds it when another thread is in the middle of a call.
    holding, forked = threading.Event(), threading.Event()

    def hold():
        with client._session._lock:
            holding.set()
            forked.wait()

    threading.Thread(target=hold).start()
    holding.wait()
    children = []
    for number in (1, 2, 3):
        if not (child := os.fork()):
            try:
                work(number * 100, asyncio.run)
                client.close()
                asyncio.run(async_client.close())
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        children.append(child)
    forked.set()
    work(1000, loop.run_until_complete)
    statuses = [os.waitpid(child, 0)[1] for child in children]
    work(2000, loop.run_until_complete)
    loop.run_until_complete(async_client.close())
    client.close()
    print(statuses)
"""

GEVENT = """
    import sys
    from pathlib import Path
    import gevent, gevent.monkey, gevent.util

    if sys.argv[3] == "first":
        gevent.monkey.patch_all()
    from workfile_celery import Client

    client = Client()
    if sys.argv[3] == "after preloading":
        client.runs()
        import os
        if os.fork():
            sys.exit(os.wait()[1] != 0)
        gevent.monkey.patch_all(ssl=False)

    def echo(n):
        return client.start(Path(sys.argv[1]), {"n": n}).result(60)["n"]

    # A wait that blocked the process would never see this cancellation.
    waiting = client.start(Path(sys.argv[2]))
    waiter = gevent.spawn(lambda: isinstance(gevent.util.wrap_errors(Exception, waiting.result)(), Exception))
    echoes = [gevent.spawn(echo, n) for n in range(30)]
    for _ in range(30):
        with gevent.Timeout(0.0001, False):
            client.runs()
    gevent.joinall(echoes, raise_error=True)
    gevent.joinall([gevent.spawn(waiting.cancel) for _ in range(3)], raise_error=True)
    print([each.value for each in echoes] == list(range(30)), waiter.get(60))
"""

TRANSACTIONS = """
    import asyncio, sys
    from pathlib import Path
    import django
    from asgiref.sync import async_to_sync, sync_to_async
    from django.conf import settings
    from django.db import transaction
    from workfile_celery import AsyncClient, WorkfileError

    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
    django.setup()
    client, path = AsyncClient(), Path(sys.argv[1])
    async_to_sync(client.start)(path)
    with transaction.atomic():
        try:
            async_to_sync(client.start)(path)
        except WorkfileError as refusal:
            print(refusal.code)
        async_to_sync(AsyncClient(ignore_transactions=True).start)(path)

    async def request():
        view_returned = asyncio.Event()

        async def afterwards():
            await view_returned.wait()
            await client.start(path)

        async def view():
            return asyncio.create_task(afterwards())

        task = await sync_to_async(async_to_sync(view))()
        view_returned.set()
        await task
        print(len(await client.runs(workflow=path.stem)))

    asyncio.run(request())
"""


def output_of(program, deployment, *arguments, env=None):
    command = [sys.executable, "-c", textwrap.dedent(program), *arguments]
    done = subprocess.run(
        command, cwd=deployment.root, env=env or deployment.env, capture_output=True, text=True, timeout=150
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.slow
def test_forked_processes_and_their_parent_each_get_their_own_replies(shared):
    assert output_of(FORKS, shared, shared.write(ECHO)) == "[0, 0, 0]"


@pytest.mark.slow
def test_forked_processes_share_an_embedded_stack(idle):
    env = {name: value for name, value in idle.env.items() if not name.startswith("WORKFILE_")}
    assert output_of(FORKS, idle, idle.write(ECHO), env=env) == "[0, 0, 0]"


@pytest.mark.slow
@pytest.mark.parametrize("patched", ["first", "after preloading"])
def test_greenlets_share_a_client_under_gevent(shared, patched):
    assert output_of(GEVENT, shared, shared.write(ECHO), shared.write(WAITS), patched) == "True True"


def test_an_async_start_from_inside_a_django_transaction_is_refused(idle):
    assert output_of(TRANSACTIONS, idle, idle.write(WAITS)).split() == ["client.in_transaction", "3"]
