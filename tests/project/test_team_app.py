"""Loading the team's Celery app and Django. Each case has a process of its own, as both are global."""

import pytest

from tests.support.fleet import Fleet

MODELS = """
from django.contrib.contenttypes.models import ContentType
from workfile_celery.sdk import Connector
shop = Connector("shop")
"""


@pytest.fixture
def connectors(tmp_path, redis_server, namespace):
    def listed(config="", **env):
        (tmp_path / "actions.py").write_text(MODELS)
        (tmp_path / "settings.py").write_text("INSTALLED_APPS = ['django.contrib.contenttypes']\nprint('hi')")
        (tmp_path / "workfile.toml").write_text(f'connectors = ["actions.py"]\n{config}')
        with Fleet(tmp_path, redis_server.url, namespace, env=env) as fleet:
            return fleet.json("connectors", "shop")

    return listed


def test_django_is_set_up_before_a_connector_imports_its_models(connectors):
    assert "error" not in connectors(DJANGO_SETTINGS_MODULE="settings")


@pytest.mark.parametrize(
    ("config", "env", "cause"),
    [
        ("", {}, "To have Django set up first, set DJANGO_SETTINGS_MODULE"),
        ("", {"DJANGO_SETTINGS_MODULE": "nope"}, "DJANGO_SETTINGS_MODULE=nope, cannot be set up"),
        ('celery_app = "nope:app"', {}, "The Celery app nope:app cannot be imported"),
        ('celery_app = "settings:INSTALLED_APPS"', {}, "is a list, and not a Celery app"),
        ('celery_app = "saas/celery.py"', {}, "celery_app must name an app"),
    ],
)
def test_what_cannot_be_loaded_is_named(connectors, config, env, cause):
    assert cause in connectors(config, **env)["error"]["message"]
