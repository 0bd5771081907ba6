"""Runs that end without a worker, and looks into the tables."""

import dataclasses
from contextlib import contextmanager

import pytest
from sqlalchemy import func, select

from tests.support.waiting import wait_until
from workfile_celery.archive import tables
from workfile_celery.client import runs
from workfile_celery.client.paging import runs_page
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime import decider
from workfile_celery.runtime.starting import Request

SUCCEEDS = """
inputs: {order: {type: string, default: o-1}}
steps: [{twice: "{{ inputs.order + inputs.order }}"}]
outputs: {twice: "{{ twice }}"}
"""
FAILS = "steps: [{no: {wf.fail: shop.closed}}]"
WAITS = "steps: [{nap: {wf.wait: {for: 1h}}}]"


def many(deployment, text, count, name=None):
    """The ids of as many runs, oldest first."""
    digest = deployment.launch(text, name).view().digest
    first = listed(deployment, limit=1, pages=1)
    return first + [runs.start_plan(deployment.session, digest, Request()) for _ in range(count - 1)]


def decide_until_ended(deployment, *started):
    """As a worker would, for runs whose deciding takes more than one slice."""
    for run in started:
        wait_until(lambda run=run: decider.decide(deployment.session.runtime, run.id) or run.view().ended_at)


def listed(deployment, limit=100, pages=10_000, between=lambda: None, **selector):
    ids, cursor = [], None
    for _ in range(pages):
        page = runs_page(deployment.session, Selector(**selector), cursor=cursor, limit=limit)
        ids += [run.id for run in page.items]
        if (cursor := page.next_cursor) is None:
            break
        between()
    return ids


def rows(deployment):
    """How many rows the namespace has in each table that has any."""

    def count(connection):
        counts = {
            name.removeprefix("workfile_"): connection.scalar(
                select(func.count()).select_from(table).where(table.c.namespace == deployment.namespace)
            )
            for name, table in tables.METADATA.tables.items()
        }
        return {name: number for name, number in counts.items() if number and name != "archives"}

    return deployment.session.store.archive.read(count)


def session_with(deployment, **settings):
    """Another process of the fleet, whose settings differ."""
    return Session(dataclasses.replace(deployment.session.settings, **settings), deployment.session.project)


@contextmanager
def refused(code):
    with pytest.raises(WorkfileError) as raised:
        yield raised
    assert raised.value.code == code, raised.value.message


def once_before(monkeypatch, owner, name, action):
    """Have the action happen just before the next call of that function."""
    real = getattr(owner, name)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)
