"""Django's settings are a process's for good, so its cases run in another."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EVERY_CASE = ["django_cases.py", "test_transactions.py", "test_recovery.py"]


def run(database, files):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:django", "-p", "no:cacheprovider", *files],
        cwd=HERE,
        env=os.environ | {"OUTBOX_TESTS_DJANGO": database},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_only_django_has():
    run("sqlite", EVERY_CASE[:1])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"])
def test_every_case(database):
    run(database, EVERY_CASE)
