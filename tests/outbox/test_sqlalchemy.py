"""What only SQLAlchemy has."""

import asyncio
from unittest import mock

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from tests.support.waiting import wait_until
from workfile_celery.outbox import process, relay
from workfile_celery.sqlalchemy import AsyncOutbox, Outbox


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    run: orm.Mapped[str]


@pytest.fixture
def engine(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/shop.db", pool_size=1, max_overflow=0)
    yield engine
    engine.dispose()


@pytest.fixture
def outbox(engine, shop):
    outbox = Outbox(engine, Base.metadata)
    Base.metadata.create_all(engine)
    return outbox


def test_a_scoped_session_stores_the_runs_id_through_many_transactions_on_one_connection(
    engine, outbox, shop
):
    session, started = orm.scoped_session(orm.sessionmaker(engine)), []
    for end in (session.commit, session.rollback, session.close, session.commit):
        session.add(order := Order())
        order.run = outbox.start(session, "order", {"n": 1})
        started.append(order.run)
        end()
    assert shop.runs() == [started[0], started[3]] == session.scalars(sa.select(Order.run)).all()
    session.remove()


def test_a_commit_that_fails_starts_nothing(engine, outbox, shop):
    with orm.Session(engine) as session, pytest.raises(sa.exc.IntegrityError):
        outbox.start(session, "order", {"n": 1})
        session.add(Order(run=None))
        session.commit()
    assert (outbox.sweep(), shop.runs()) == (0, [])


@pytest.mark.parametrize(("end", "count"), [("commit", 1), ("rollback", 0)])
def test_a_session_that_joins_a_transaction_waits_for_that_one(engine, outbox, shop, end, count):
    wider = sa.create_engine(engine.url)
    with wider.connect() as connection:
        transaction = connection.begin()
        with orm.Session(connection) as session:
            outbox.start(session, "order", {"n": 1})
            session.commit()
        assert shop.runs() == []
        getattr(transaction, end)()
    assert (outbox.sweep(), len(shop.runs())) == (count, count)
    wider.dispose()


def test_a_process_that_has_written_a_row_sweeps_for_others(engine, outbox, shop, monkeypatch):
    monkeypatch.setattr(relay, "WRITER_REST_S", 0.05)
    with mock.patch.object(process.relay, "after_commit"), orm.Session(engine) as session:
        run = outbox.start(session, "order", {"n": 1})
        session.commit()
    assert wait_until(shop.runs) == [run]


@pytest.mark.slow
def test_a_worker_sweeps_an_outbox_that_its_connectors_import(engine, outbox, shop):
    with mock.patch.object(process.relay, "after_commit"), orm.Session(engine) as session:
        run = outbox.start(session, "order", {"n": 1})
        session.commit()
    with (shop.deployment.root / "bank.py").open("a") as file:
        file.write("import sqlalchemy\nfrom workfile_celery.sqlalchemy import Outbox\n")
        file.write(f"Outbox(sqlalchemy.create_engine('{engine.url}'))\n")
    shop.deployment.start_worker(concurrency=1)
    assert wait_until(shop.runs, 90) == [run]


def test_the_log_has_no_password_of_the_database(shop):
    Outbox(sa.create_engine("postgresql+psycopg://shop:hunter2@127.0.0.1:1/shop?sslpassword=hunter3"))
    assert list(process.tables) == ["postgresql+psycopg://shop:***@127.0.0.1:1/shop"]


@pytest.mark.slow
def test_the_event_loop_goes_on_while_a_commit_waits_for_redis(postgres_url, shop, redis):
    async def main():
        engine = create_async_engine(postgres_url)
        outbox = AsyncOutbox(engine)
        async with engine.begin() as connection:
            await connection.run_sync(outbox.table.drop, checkfirst=True)
            await connection.run_sync(outbox.table.create)
        async with AsyncSession(engine) as session:
            run = await outbox.start(session, "order", {"n": 1})
            redis.freeze()
            asyncio.get_running_loop().call_later(0.3, redis.thaw)
            await session.commit()
        assert (shop.runs(), await outbox.unsent(), await outbox.sweep()) == ([run], [], 0)
        await engine.dispose()

    asyncio.run(main())


def test_the_wrong_kind_of_engine_or_session_is_named(engine, shop):
    async_engine = create_async_engine("postgresql+psycopg://127.0.0.1:1/shop")
    with pytest.raises(TypeError, match="of the type AsyncEngine"):
        Outbox(async_engine)
    with pytest.raises(TypeError, match="of the type Engine"):
        AsyncOutbox(engine)
    with pytest.raises(TypeError, match="of the type Session"):
        asyncio.run(AsyncOutbox(async_engine).start(orm.Session(engine), "order"))


def test_the_sweeper_rests_while_a_test_catches_the_calls(monkeypatch):
    table = mock.Mock(**{"apart.return_value": 0})
    monkeypatch.setattr(process, "tables", {"shop": table})
    monkeypatch.setattr(process, "relay", None)
    try:
        with process.redirected(mock.Mock()):
            process.keep_sweeping()
            # The second is taken only once the first has been dealt with.
            for _ in range(2):
                process.relay.wake()
                wait_until(lambda: not process.relay._wake.is_set())
            assert not table.apart.called
        wait_until(lambda: process.relay.wake() or table.apart.called)
    finally:
        process.relay.close()
