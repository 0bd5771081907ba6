import subprocess
import sys

import pytest

from workfile_celery.errors import WorkfileError
from workfile_celery.project.settings import Settings


def test_unset_and_empty_variables_give_the_defaults():
    empty = dict.fromkeys(
        ["WORKFILE_REDIS_URL", "WORKFILE_NAMESPACE", "WORKFILE_LEASE", "WORKFILE_SECRET_KEY"], ""
    )
    assert (
        Settings.from_environment()
        == Settings.from_environment(empty)
        == Settings(None, "workfile", 15_000, None)
    )


@pytest.mark.parametrize(
    "url", ["redis://:hunter2@db:6380/2", "rediss://u:hunter2@db", "unix://:hunter2@/r.sock"]
)
def test_variables_are_read_and_secrets_stay_out_of_repr(monkeypatch, url):
    given = {"REDIS_URL": url, "NAMESPACE": "eu-1.a_b", "LEASE": "1.5s", "SECRET_KEY": "hunter2" * 5}
    for name, value in given.items():
        monkeypatch.setenv(f"WORKFILE_{name}", value)
    settings = Settings.from_environment()
    assert settings == Settings(url, "eu-1.a_b", 1500, "hunter2" * 5)
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("REDIS_URL", "hunter2@localhost:6379", "must start with redis://"),
        ("REDIS_URL", "redis://:hunter2/x@db", "malformed host or port"),
        ("REDIS_URL", "redis://:12#hunter2@db", "percent-encode"),
        ("REDIS_URL", "redis://db/hunter2", "not a number"),
        ("NAMESPACE", "a:b", "may hold only"),
        ("NAMESPACE", "a\n", "may hold only"),
        ("LEASE", "15", "a duration is like"),
        ("LEASE", "-1s", "at least"),
        ("SECRET_KEY", "hunter2", "at least 32 characters"),
    ],
)
def test_a_bad_variable_is_named_without_its_secret(name, value, cause):
    with pytest.raises(WorkfileError, match=f"WORKFILE_{name}.*{cause}") as caught:
        Settings.from_environment({f"WORKFILE_{name}": value})
    assert "hunter2" not in caught.value.message


def test_settings_load_without_the_rest_of_the_project():
    script = "import sys, workfile_celery.project.settings; print('msgspec' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
