"""The product as a user installs it, with no extras, from a wheel and from a git URL."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.paths import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PACKAGES = ["workfile_celery", "triggers/workfile_triggers", "connectors/workfile_connectors"]
NEEDS_EXTRAS = """
[connections.db]
connector = "sql"
url = "postgresql://127.0.0.1:1/db"
"""


def call(*command, cwd, expect=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def check_wheel(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    for package in (CHECKOUT / name for name in PACKAGES):
        files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        assert {str(path.relative_to(package.parent)) for path in files} - names == set()
        assert f"{package.name}/py.typed" in names
    assert len({name.partition("/")[0] for name in names}) == len(PACKAGES) + 1
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def check_main_job(workfile, folder):
    call(workfile, "init", folder, cwd=folder.parent)
    call(workfile, "test", "--fail-unreached", cwd=folder)
    call(workfile, "explain", "action.unknown", cwd=folder)
    printed = call(workfile, "run", "order.yaml", "-i", "order=A1", "-i", "cents=5", cwd=folder).stdout
    assert json.loads(printed) == {"charge": "ch_A1", "shipment": "sh_A1"}


def check_missing_extras(workfile, folder):
    (folder / "workfile.toml").write_text(NEEDS_EXTRAS)
    (folder / "query.yaml").write_text("steps: [{rows: {sql.query: {sql: SELECT 1}}}]")
    assert "workfile-celery[postgres]" in call(workfile, "run", "query.yaml", cwd=folder, expect=1).stderr
    assert "workfile-celery[server]" in call(workfile, "serve", "--port", "0", cwd=folder, expect=2).stderr


def test_a_wheel_and_a_git_url_each_give_a_whole_product(tmp_path):
    """One test, so that both installs share an environment however the tests are distributed."""
    call(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT, cwd=tmp_path)
    (wheel,), (sources,) = (list(tmp_path.glob(f"dist/*.{kind}")) for kind in ("whl", "tar.gz"))
    check_wheel(wheel)

    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, workfile = tmp_path / "env/bin/pip", tmp_path / "env/bin/workfile"
    install = [pip, "install", "--no-compile", "-c", CHECKOUT / "constraints.txt"]
    call(*install, wheel, cwd=tmp_path)
    check_main_job(workfile, tmp_path / "from whéel")
    check_missing_extras(workfile, tmp_path / "from whéel")

    # A repository of the sources as they are now, which need not have been committed.
    shutil.unpack_archive(sources, tmp_path / "unpacked")
    (repository,) = (tmp_path / "unpacked").iterdir()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Sources"]):
        call(*git, *command, cwd=repository)
    call(pip, "uninstall", "--yes", "workfile-celery", cwd=tmp_path)
    call(*install, f"git+{repository.as_uri()}", cwd=tmp_path)
    shutil.rmtree(repository)
    check_main_job(workfile, tmp_path / "from git")
