"""Either client behind one blocking interface, so that a test is written once for both."""

import asyncio
import contextlib
import dataclasses
import threading

import pytest

from workfile_celery import AsyncClient, AsyncRun, Client, Delivery, Retry

KINDS = ("blocking", "one loop", "a loop for each call")


@contextlib.contextmanager
def settings_of(deployment):
    """Have the clients that are made in this block belong to the deployment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(deployment.root)
        for name, value in deployment.env.items():
            if name.startswith("WORKFILE_"):
                patch.setenv(name, value)
        yield


@contextlib.contextmanager
def client_of(deployment, kind, url=None):
    with settings_of(deployment):
        client = Client(url) if kind == "blocking" else AsyncClient(url)
    with contextlib.ExitStack() as stack:
        if kind != "blocking":
            client = _Blocking(client, stack.enter_context(_loop()) if kind == "one loop" else asyncio.run)
        yield stack.enter_context(contextlib.closing(client))


@contextlib.contextmanager
def _loop():
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield lambda call: asyncio.run_coroutine_threadsafe(call, loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


class _Blocking:
    def __init__(self, awaited, run):
        self._awaited, self._run = awaited, run

    def __getattr__(self, name):
        member = getattr(self._awaited, name)
        if not callable(member):
            return member
        return lambda *arguments, **options: self._wrap(self._run(member(*arguments, **options)))

    def _wrap(self, result):
        if isinstance(result, Delivery | Retry):
            return dataclasses.replace(result, run=self._wrap(result.run))
        return _Blocking(result, self._run) if isinstance(result, AsyncRun) else result
