from dataclasses import replace

from tests.erasing.support import NEW, OLD
from tests.outbox.test_recovery import unsent
from workfile_celery.client import rekeying
from workfile_celery.client.session import Session
from workfile_celery.outbox import sweep
from workfile_celery.outbox.rekeying import through_outboxes
from workfile_celery.store import keyring


def test_an_unsent_row_does_without_the_earlier_key_after_rekey(app, shop, alone, monkeypatch):
    monkeypatch.setattr(keyring, "FRESH_S", 0)
    monkeypatch.setattr(rekeying, "_IN_FLIGHT_S", 0)
    with unsent(app):
        run = app.start("order", {"n": 1})
    settings = replace(alone.session.settings, secret_key=NEW, earlier_secret_keys=(OLD,))
    with Session(settings, alone.session.project) as session:
        outcome = rekeying.rekey(session, elsewhere=[through_outboxes(session.project)])
    assert (outcome.rewritten, outcome.can_drop_earlier_keys) == ({"outbox rows": 1}, True)
    shop.restart(secret_key=NEW)
    assert (sweep(), shop.runs()) == (1, [run])
