"""Tests that `manage.py test` runs. Only the two tagged `workfile_fleet` may reach Redis."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from django.test import SimpleTestCase, TestCase, TransactionTestCase, tag
from store.views import async_client, client

from workfile_celery.testing import Tester

NOTHING = Path("nothing.yaml")
client.start(NOTHING)


class InATransaction(TestCase):
    @classmethod
    def setUpTestData(cls):
        client.start(NOTHING)

    def test_with_commit_hooks(self):
        with self.captureOnCommitCallbacks(execute=True):
            run = self.client.post("/place/mug").content.decode()
        assert [info.id for info in client.runs()] == [run]

    def test_a_tester_of_its_own_comes_first(self):
        client.start(NOTHING)
        with Tester() as workfile:
            self.client.post("/place/mug")
            assert [started.workflow for started in workfile.started] == ["order"]
        assert [info.workflow for info in client.runs()] == ["nothing"]


class Committing(TransactionTestCase):
    def test_a_view(self):
        run = self.client.post("/place/mug").content.decode()
        assert [info.id for info in client.runs()] == [run]

    def test_begun_with_a_tester(self):
        with Tester():
            client.start(NOTHING)
        client.start(NOTHING)
        assert len(client.runs()) == 1


class WithNoDatabase(SimpleTestCase):
    def test_a_thread(self):
        with ThreadPoolExecutor() as pool:
            pool.submit(client.start, NOTHING).result()
        assert len(client.runs()) == 1

    def test_a_loop(self):
        asyncio.run(async_client.start(NOTHING))
        assert len(client.runs()) == 1

    async def test_async(self):
        await async_client.start(NOTHING)
        assert len(await async_client.runs()) == 1

    @tag("workfile_fleet")
    def test_meant_for_redis(self):
        client.start(NOTHING)


@tag("workfile_fleet")
class MeantForRedis(SimpleTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.started = client.start(NOTHING)

    def test_its_class_has_started_a_run(self):
        assert client.run(self.started.id).info().workflow == "nothing"
