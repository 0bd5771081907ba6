"""Tests that test_django.py expects to reach Redis, or to fail."""

from pathlib import Path

import pytest

from workfile_celery import Client


@pytest.mark.workfile_fleet
def test_real_by_its_mark(db):
    Client().start(Path("nothing.yaml"))


def test_real_as_it_has_no_view_or_database():
    Client().start(Path("nothing.yaml"))


def test_fails_in_an_action(db, workfile):
    workfile.real("total")
    run = workfile.client.start("order", {"id": 404})
    workfile.advance()
    assert run.status() == "waiting"


def test_fails_for_meaning_a_real_fleet(db):
    Client().start("order", {"id": 1}).result()
