import textwrap
from datetime import timedelta

import pytest

from workfile_celery.errors import WorkfileError

DB = """
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated
from workfile_celery.sdk import SENSITIVE, Connector

@dataclass
class Database:
    url: str
    port: int = 5432
    password: Annotated[str | None, SENSITIVE] = None
    timeout: timedelta = timedelta(seconds=5)
    options: dict[str, str] = field(default_factory=dict)

    def __post_init__(self):
        if self.url.startswith("bad"):
            raise ValueError(f"{self.url} is no URL")

db = Connector("db", connection=Database)
"""


@pytest.fixture
def project_with(make_project):
    def make(fields, files=None):
        config = 'connectors = ["db.py"]\n[connections.main]\nconnector = "db"\n' + textwrap.dedent(fields)
        return make_project(config, {"db.py": DB, **(files or {})})

    return make


def test_variables_and_files_are_read_at_each_use_into_the_connectors_type(project_with, monkeypatch):
    fields = """
        url = { env = "DB_URL" }
        port = { env = "DB_PORT" }
        timeout = "1m"
        options = { key = { file = "key.txt" } }
    """
    project = project_with(fields, {"key.txt": "\ufefffrom-a-file\r\n"})
    assert project.catalog.connections()[0].problem is None
    monkeypatch.setenv("DB_PORT", "6000")
    for url in ("first", "123"):
        monkeypatch.setenv("DB_URL", url)
        opened = project.open_connection("db", "main")
        assert vars(opened.value) == {
            "url": url,
            "port": 6000,
            "password": None,
            "timeout": timedelta(minutes=1),
            "options": {"key": "from-a-file"},
        }
        assert opened.secrets == ("from-a-file", url)


def test_sensitive_fields_and_passwords_in_urls_are_secrets_in_each_spelling(project_with):
    project = project_with("""url = "pg://ann:p%40ss@db/x"\npassword = 'a "b'\noptions = { mode = "fast" }""")
    opened = project.open_connection("db", None)
    assert {"p%40ss", "p@ss", "YW5uOnBAc3M=", 'a "b', "a%20%22b", "a+%22b", r"a \"b"} <= set(opened.secrets)
    assert not {"fast", "ann"} & set(opened.secrets)
    assert "p%40ss" not in repr(opened)


def test_the_catalog_shows_a_connection_without_its_fields(project_with):
    fields = 'url = "hunter2"\ndefault = true\nscopes = ["read"]\noverlay.custom = { type = "object" }'
    catalog = project_with(fields).catalog
    (info,) = catalog.connections()
    assert (info.name, info.default, info.scopes) == ("main", True, {"read"})
    assert info.overlay == {"custom": {"type": "object"}} and "hunter2" not in repr(info)
    assert catalog.implicit_connection("db") is catalog.implicit_connection("nope") is None
    assert catalog.implicit_connection("http").default


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ("", "connections.main.url is required."),
        ('url = "a"\npasword = "x"', "connections.main.pasword is not declared; did you mean password?"),
        ('url = "a"\ndefualt = true', "connections.main.defualt is not declared. Did you mean default?"),
        ('url = "a"\nport = "x"', "connections.main.port must be an int, not a string."),
    ],
)
def test_a_faulty_connection_is_found_offline_and_refused_at_use(project_with, fields, problem):
    project = project_with(fields)
    assert project.catalog.connections()[0].problem == problem
    with pytest.raises(WorkfileError) as caught:
        project.open_connection("db", "main")
    assert (caught.value.code, caught.value.message) == ("deployment.connection", problem)


def test_a_connection_to_an_unknown_connector_has_a_problem(make_project):
    (info,) = make_project('connections.a.connector = "htp"').catalog.connections()
    assert info.problem == "There is no connector htp. Did you mean http?"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('url = { env = "DB_UNSET" }', "DB_UNSET, which is not set"),
        ('url = { env = "DB_EMPTY" }', "DB_EMPTY, which is empty"),
        ('url = { file = "gone" }', "gone: No such file"),
        ('url = "a"\nport = { env = "DB_SECRET" }', "port must be an int"),
        ('url = { env = "DB_SECRET" }', r"\[withheld\] is no URL"),
    ],
)
def test_what_cannot_be_read_is_refused_without_showing_a_secret(project_with, monkeypatch, fields, cause):
    monkeypatch.setenv("DB_EMPTY", "")
    monkeypatch.setenv("DB_SECRET", "bad-hunter2")
    with pytest.raises(WorkfileError, match=cause) as caught:
        project_with(fields).open_connection("db", "main")
    assert caught.value.code == "deployment.connection" and "hunter2" not in caught.value.message


def test_a_connection_is_opened_only_for_its_own_connector(project_with):
    project = project_with('url = "a"\n[connections.spare]\nconnector = "db"\nurl = "b"')
    assert project.open_connection("db", "spare").value.url == "b"
    for connector, name, cause in [
        ("db", None, "default = true"),
        ("db", "mian", "Did you mean main"),
        ("http", "main", "no connection main for http"),
        ("nope", None, "no connector nope"),
    ]:
        with pytest.raises(WorkfileError, match=cause):
            project.open_connection(connector, name)


def test_a_plan_made_with_the_implicit_connection_never_gets_a_later_ones_credentials(make_project):
    project = make_project('connections.api = { connector = "http", default = true, bearer = "hunter2" }')
    assert project.open_connection("http", None).value.bearer is None
    assert project.open_connection("time", None).value is None
