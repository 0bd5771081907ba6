"""What `workfile doctor` says of an outbox."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from tests.outbox.test_recovery import unsent
from workfile_celery.outbox import health, sweep
from workfile_celery.sqlalchemy import Outbox


def said():
    return [(finding.status, finding.message) for finding in health.check_outboxes()]


@pytest.fixture
def wait(monkeypatch):
    def wait(minutes):
        class Later(datetime):
            @classmethod
            def now(cls, tz=UTC):
                return datetime.now(tz) + timedelta(minutes=minutes)

        monkeypatch.setattr(health, "datetime", Later)

    return wait


def test_a_row_that_nobody_sweeps_becomes_a_fault(app, shop, wait):
    with unsent(app):
        run = app.start("order", {"n": 1})
    wait(4)
    assert [status for status, _ in said()] == ["ok"]
    wait(6)
    [(status, message)] = said()
    assert (status, "unsent" in message, run in message) == ("fault", True, True)
    assert shop.runs() == []


def test_a_refused_row_is_a_fault_at_once(app, shop):
    with unsent(app):
        run = app.start("later")
    sweep()
    [(status, message)] = said()
    assert status == "fault"
    assert f"1. The first is {run}, the start of later. workflow.not_found" in message


def test_a_delayed_row_is_a_warning_and_later_a_fault(app, shop, wait):
    shop.configure("[limits]\nbacklog = 1")
    shop.restart()
    with app.transaction():
        for _ in range(3):
            app.start("single")
        app.start("order", {"n": 1})
    assert [status for status, _ in said()] == ["warning"]
    wait(6)
    [(status, message)] = said()
    assert (status, "trigger.backlog" in message) == ("fault", True)


@pytest.mark.slow
def test_the_command_looks_at_an_outbox_that_a_connector_makes(alone):
    (alone.root / "books.py").write_text(
        "import sqlalchemy as sa\n"
        "from workfile_celery.sdk import Connector\n"
        "from workfile_celery.sqlalchemy import Outbox\n"
        "books, outbox = Connector('books'), Outbox(sa.create_engine('sqlite:///books.db'))\n"
    )
    (alone.root / "workfile.toml").write_text("connectors = ['books.py']")
    [check] = [each for each in alone.json("doctor")["checks"] if each["check"] == "outbox"]
    assert (check["status"], "books.db cannot be read" in check["message"]) == ("fault", True)


def test_a_database_that_cannot_be_read_is_a_fault(shop, tmp_path):
    Outbox(sa.create_engine(f"sqlite:///{tmp_path}/empty.db"))
    [(status, message)] = said()
    assert (status, "no such table" in message) == ("fault", True)
