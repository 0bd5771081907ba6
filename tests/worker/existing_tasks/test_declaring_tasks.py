import subprocess
import sys

import pytest
from celery import Celery

from workfile_celery.plan import types
from workfile_celery.sdk import Connector
from workfile_celery.sdk.connector import declarations_of


def manifest_of(function, **options):
    app, connector = Celery(set_as_current=False), Connector("shop")
    connector.task(app.task(function, name="billing.tasks.work", shared=False, **options))
    return declarations_of(connector).actions["work"].manifest


def test_what_a_task_does_not_annotate_is_json():
    def work(self, order, amount: int, note: str = None, clock=object): ...  # noqa: RUF013

    manifest = manifest_of(work, bind=True, autoretry_for=(OSError,))
    assert manifest.input.fields == {
        "order": types.Field(types.JSON, required=True),
        "amount": types.Field(types.INT, required=True),
        "note": types.Field(types.nullable(types.STRING)),
        "clock": types.Field(types.JSON),
    }
    assert (manifest.output, manifest.effect, manifest.input.closed) == (types.JSON, "write", True)


def test_an_annotation_that_cannot_be_mapped_is_named():
    def work(amount: complex): ...

    with pytest.raises(TypeError, match=r"shop\.work: amount: complex cannot be mapped"):
        manifest_of(work)


@pytest.mark.parametrize("given", [print, "", None])
def test_only_a_task_or_a_name_is_accepted(given):
    with pytest.raises(TypeError, match="must be a Celery task, or a task's name"):
        Connector("shop").task(given)


def test_a_task_that_is_not_awaited_gives_its_id_whatever_it_returns():
    def work(order: int) -> complex: ...

    app, connector = Celery(set_as_current=False), Connector("shop")
    connector.task(app.task(work, shared=False), wait=False)
    assert declarations_of(connector).actions["work"].manifest.output == types.STRING


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"options": {"task_id": "mine", "retry": True}}, "options cannot have retry, task_id"),
        ({"options": {"ignore_result": True}}, "only with wait=False"),
        ({"options": "queue=reports"}, "options must be a dict"),
        ({"wait": "no"}, "wait must be True or False"),
    ],
)
def test_what_would_break_the_sending_is_refused(declared, words):
    with pytest.raises(TypeError, match=words):
        Connector("shop").task("work", app=Celery(set_as_current=False), **declared)


def test_importing_the_sdk_does_not_import_celery():
    code = "import sys, workfile_celery.sdk; sys.exit('celery' in sys.modules or 'kombu' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
