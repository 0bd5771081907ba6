import subprocess
import sys

import pytest

from tests.sdk.support import call
from workfile_celery.errors import WorkfileError

HEAD = "from workfile_celery.sdk import Connector\n"
SHOP = (
    HEAD
    + """
shop = Connector("shop", version="1.0.0")

def positive(literals):
    if 1 / literals.get("n", 1) < 0:
        yield "n", "n must be positive."

@shop.action(effect="read", queue="slow", check=positive)
def double(ctx, n: int) -> int:
    return 2 * n

@shop.poll
def new(ctx, cursor: int | None) -> tuple[list[int], int]:
    return [], 0
"""
)


@pytest.mark.parametrize(
    ("entry", "file"),
    [
        ("shop.py", "shop.py"),
        ("shop", "shop.py"),
        ("myapp.actions", "myapp/actions.py"),
        ("myapp/actions.py", "myapp/actions.py"),
        ("my-shop.py", "my-shop.py"),
        ("email.py", "email.py"),
    ],
)
def test_connectors_come_from_files_or_modules(make_project, entry, file):
    project = make_project(f'connectors = ["{entry}"]', {file: SHOP})
    assert call(project.action("shop.double"), n=2) == 4
    assert project.poll("shop.new").manifest == project.catalog.connector("shop").triggers["new"]
    assert project.action("shop.new") is project.poll("shop.double") is project.action("no.such") is None
    assert project.action_queues() == {"slow"}
    assert {"shop", "http", "schedule", "time"} <= set(project.catalog.connector_names())


def test_a_file_is_one_module_however_it_is_reached(make_project):
    more = "from shop import shop\n@shop.action\ndef extra(ctx): ..."
    project = make_project('connectors = ["shop.py", "more.py"]', {"shop.py": SHOP, "more.py": more})
    assert list(project.catalog.connector("shop").actions) == ["double", "extra"]


def test_only_listed_files_are_imported_on_first_need_and_stdout_stays_clean(make_project, capsys):
    files = {"shop.py": SHOP + "print('hello')", "other.py": "raise SystemExit"}
    project = make_project('connectors = ["shop.py"]', files)
    assert capsys.readouterr() == ("", "")
    project.load_connectors()
    assert capsys.readouterr() == ("", "hello\n")


def test_the_projects_connector_wins_over_an_installed_one(make_project):
    project = make_project('connectors = ["a.py"]', {"a.py": HEAD + "c = Connector('http', '9')"})
    assert project.catalog.connector("http").version == "9"


def test_literal_checks_run_and_a_broken_one_is_reported(make_project):
    catalog = make_project('connectors = ["shop.py"]', {"shop.py": SHOP}).catalog
    assert catalog.check_literals("shop.double", {"n": -1}) == [("n", "n must be positive.")]
    assert catalog.check_literals("shop.double", {}) == catalog.check_literals("no.such", {}) == []
    with pytest.raises(
        WorkfileError, match=r"shop\.py:6: The check of shop\.double failed: ZeroDivisionError"
    ):
        catalog.check_literals("shop.double", {"n": 0})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a = 1\ndef f(:\n", "shop.py:2: shop.py cannot be imported: SyntaxError"),
        ("\nimport not_installed_here", "shop.py:2: shop.py cannot be imported: ModuleNotFoundError"),
        ("import json\n\njson.loads('')", "shop.py:3: shop.py cannot be imported: JSONDecodeError"),
        ("import helper", "helper.py:1: shop.py cannot be imported: KeyError: 'TOKEN'"),
        ("raise SystemExit(3)", "shop.py:1: shop.py cannot be imported: SystemExit: 3"),
        (
            HEAD + "c = Connector('c')\n@c.action\ndef f(ctx, a: complex): ...",
            "shop.py:3: shop.py cannot be imported: Cannot declare c.f: a: complex cannot be mapped",
        ),
        ("a = 1", "workfile.toml:1: shop.py defines no connector"),
        (HEAD + "a, b = Connector('c'), Connector('c')", "workfile.toml:1: Two connectors are named c"),
    ],
)
def test_a_broken_connector_gives_file_line_and_cause_each_time(make_project, tmp_path, source, message):
    project = make_project('connectors = ["shop.py"]', {"shop.py": source, "helper.py": "{}['TOKEN']"})
    for _ in range(2):
        with pytest.raises(WorkfileError) as caught:
            project.catalog.connector("shop")
        assert caught.value.code == "project.connector"
        assert caught.value.message.startswith(f"{tmp_path}/{message}")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("gone.py", "does not exist"),
        ("gone.actions", "no module gone.actions"),
        ("a/b", "neither a .py file"),
    ],
)
def test_a_missing_connector_is_reported_at_its_entry(make_project, entry, cause):
    with pytest.raises(WorkfileError, match=f"workfile.toml:2: .*{cause}"):
        make_project(f'\nconnectors = ["{entry}"]').load_connectors()


def test_an_installed_connector_is_found_and_a_broken_one_spoils_no_other(make_project, tmp_path):
    files = {
        "site/acme.py": SHOP,
        "site/acme-1.dist-info/METADATA": "Name: acme\nVersion: 1",
        "site/acme-1.dist-info/entry_points.txt": "[workfile.connectors]\nshop=acme:shop\nother=acme:shop",
    }
    project = make_project("", files)
    sys.path.append(str(tmp_path / "site"))
    assert call(project.action("shop.double"), n=3) == 6
    with pytest.raises(WorkfileError, match="must be a Connector named other"):
        project.catalog.connector("other")


def test_manifests_of_the_built_ins_load_no_library_of_theirs(tmp_path):
    script = (
        "import sys; from workfile_celery.project import load_project\n"
        "catalog = load_project().catalog\n"
        "assert catalog.connector('time') and 'workfile_connectors.http' not in sys.modules\n"
        "assert catalog.connector('http') and catalog.connector('schedule')\n"
        "print(sys.modules.keys() & {'httpx', 'croniter', 'celery', 'redis', 'jsonschema'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"
