"""What only Django has. test_django.py runs these in a process of their own."""

import io
from contextlib import contextmanager, suppress

import pytest
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection, connections, transaction
from django.test import TestCase, override_settings

from tests.outbox.apps import Rollback
from tests.outbox.test_recovery import unsent
from workfile_celery import Client, WorkfileError
from workfile_celery.outbox import process, redirected, sweep
from workfile_celery.outbox.health import check_outboxes


@contextmanager
def as_in_a_test_case():
    """The transaction that `TestCase` and pytest-django put around a test."""

    class Case(TestCase):
        databases = {"default"}

    atomics = Case._enter_atomics()
    try:
        yield
    finally:
        Case._rollback_atomics(atomics)


def command(*arguments):
    output = io.StringIO()
    try:
        call_command("workfile_outbox", *arguments, stdout=output)
    except CommandError as error:
        output.write(f"failed: {error}")
    return output.getvalue()


@pytest.fixture
def client_of(shop, monkeypatch):
    monkeypatch.chdir(shop.deployment.root)
    monkeypatch.setenv("WORKFILE_NAMESPACE", shop.deployment.namespace)
    return lambda **options: Client(shop.session.settings.redis_url, **options)


def test_the_migration_is_that_of_the_model(app):
    call_command("makemigrations", "workfile", check=True, dry_run=True)
    call_command("check", databases=["default"], fail_level="WARNING")


def test_outside_a_transaction_a_call_is_made_at_once(app, shop):
    assert [app.start("order", {"n": 1})] == shop.runs()


def test_a_savepoint_made_by_hand_takes_its_calls_too(app, shop):
    with transaction.atomic():
        savepoint = transaction.savepoint()
        app.start("order", {"n": 1})
        transaction.savepoint_rollback(savepoint)
    assert shop.runs() == []


def test_a_commit_that_postgres_turns_into_a_rollback_starts_nothing(app, shop):
    if app.database != "postgres":
        pytest.skip("Only PostgreSQL does so.")
    with transaction.atomic():
        app.start("order", {"n": 1})
        with suppress(DatabaseError), connection.cursor() as cursor:
            cursor.execute("SELECT 1 / 0")
    assert shop.runs() == []


def test_a_row_survives_an_earlier_hook_that_raises(app, shop):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        run = app.start("order", {"n": 1})
    assert (sweep(), shop.runs()) == (1, [run])


def test_a_manual_commit_is_swept_up(app, shop):
    transaction.set_autocommit(False)
    try:
        run = app.start("order", {"n": 1})
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert (sweep(), shop.runs()) == (1, [run])


def test_each_database_has_its_own_transaction(app, shop):
    with suppress(Rollback), transaction.atomic():
        app.start("order", {"n": 1})
        with transaction.atomic(using="other"):
            kept = app.start("order", {"n": 2}, using="other")
        raise Rollback
    assert (sweep(), shop.runs()) == (0, [kept])


def test_a_transaction_on_another_database_is_not_overlooked(app, shop):
    with pytest.raises(WorkfileError, match='using="other"'), transaction.atomic(using="other"):
        app.start("order", {"n": 1})
    assert shop.runs() == []


def test_a_new_process_sweeps_each_database_that_has_the_table(app, shop):
    from django.apps import apps

    with unsent(app), transaction.atomic(using="other"):
        started = [app.start("order", {"n": 1}), app.start("order", {"n": 2}, using="other")]
    process.tables.clear()
    apps.get_app_config("workfile").ready()
    assert (sweep(), shop.runs()) == (2, started)
    call_command("migrate", "workfile", "zero", database="other", verbosity=0)
    try:
        assert sweep() == 0
    finally:
        call_command("migrate", database="other", verbosity=0)


def test_a_project_without_time_zones_can_write_rows(app, shop):
    with override_settings(USE_TZ=False):
        assert [app.start("order", {"n": 1})] == shop.runs()
    connections.close_all()


def test_doctor_knows_the_age_of_a_row_without_time_zones(app, shop):
    with override_settings(USE_TZ=False, TIME_ZONE="America/Chicago"):
        with unsent(app):
            app.start("order", {"n": 1})
        assert [finding.status for finding in check_outboxes()] == ["ok"]
    connections.close_all()


def test_doctor_finds_that_no_database_was_migrated(app, shop):
    call_command("migrate", "workfile", "zero", verbosity=0)
    try:
        assert [(f.status, f.fix) for f in check_outboxes()] == [("fault", "python manage.py migrate")]
    finally:
        call_command("migrate", verbosity=0)


def test_a_plain_client_refuses_to_beat_the_commit(app, shop, client_of):
    with client_of() as client, transaction.atomic():
        for name, arguments in [
            ("start", ["order", {"n": 1}]),
            ("trigger", ["triggered", {"n": 1}]),
            ("emit", ["x"]),
        ]:
            with pytest.raises(WorkfileError, match=rf"workfile_celery\.django\.{name}") as refusal:
                getattr(client, name)(*arguments)
            assert refusal.value.code == "client.in_transaction"
        transaction.on_commit(lambda: client.start("order", {"n": 2}))
        assert (shop.runs(), shop.events()) == ([], 0)
    assert len(shop.runs()) == 1


def test_a_plain_client_works_in_a_tests_transaction_or_when_told_to(app, shop, client_of):
    with client_of() as client, as_in_a_test_case():
        client.start("order", {"n": 1})
        with pytest.raises(WorkfileError, match="inside a transaction"), transaction.atomic():
            client.start("order", {"n": 2})
    with client_of(ignore_transactions=True) as client, transaction.atomic():
        client.start("order", {"n": 3})
    assert len(shop.runs()) == 2


def test_a_test_case_reaches_no_redis(app, shop):
    process.relay._new_session = lambda: pytest.fail("A session was made.")
    with as_in_a_test_case(), transaction.atomic():
        app.start("order", {"n": 1})
    assert (shop.runs(), app.rows()) == ([], [])


def test_a_redirect_sees_what_a_tests_transaction_keeps(app, shop):
    class Caught(list):
        def check(self, call):
            pass

        def send(self, row, call):
            self.append(row)

    with as_in_a_test_case(), redirected(caught := Caught()) as flush:
        with suppress(Rollback), transaction.atomic():
            app.start("order", {"n": 1})
            flush()
            raise Rollback
        with TestCase.captureOnCommitCallbacks() as callbacks, transaction.atomic():
            run = app.start("order", {"n": 2})
        flush()
        assert caught == [run]
        callbacks[0]()
    assert (caught, shop.runs()) == ([run], [])


def test_the_command_lists_sweeps_retries_and_discards(app, shop):
    assert command() == "The outbox is empty.\n"
    with unsent(app):
        good, late, wrong = app.start("order", {"n": 1}), app.start("later"), app.start("order")
    assert command().count("  new  start ") == 3
    swept = command("sweep")
    assert swept.startswith("Rows sent: 1.")
    assert "workflow.not_found: No workflow named later" in swept
    assert "failed: Refused rows: 2." in swept
    assert command("discard", wrong) == f"Discarded {wrong}.\n"
    assert "[outbox.not_found]" in command("retry", wrong)
    for arguments in (["retry"], ["discard"], ["list", late], ["retry", late, "--all"], ["sweep", "--all"]):
        assert "either ids or --all" in command(*arguments)
    shop.operations.deploy([shop.deployment.write("name: later\nsteps: []", "later")])
    assert command("retry", "--all") == "Rows sent: 1.\nThe outbox is empty.\n"
    assert shop.runs() == [good, late]
