"""A `Context` that a unit test or a poll builds, with no store behind it."""

import asyncio
import threading
from decimal import Decimal

import pytest

from tests.sdk.support import context
from workfile_celery.sdk.keeping import Keeper


def test_a_test_can_give_a_checkpoint_and_see_the_one_that_was_saved():
    assert context().checkpoint is None
    ctx, seen = context(checkpoint={"row": 1}), [1]
    assert ctx.checkpoint == {"row": 1}
    ctx.progress(1, 2, "rows")
    ctx.save_checkpoint({"sum": Decimal("1.50"), "seen": seen})
    seen.append(2)
    assert repr(ctx.checkpoint) == "{'sum': Decimal('1.50'), 'seen': [1]}"


def test_what_cannot_be_kept_is_refused_as_on_a_worker():
    with pytest.raises(ValueError, match="The checkpoint holds a Python object"):
        context().save_checkpoint({"cursor": object()})
    with pytest.raises(TypeError, match="are numbers, not a list"):
        context().progress(1, [1, 2])


def test_the_loop_goes_on_while_a_checkpoint_is_saved():
    class Slow(Keeper):
        def save(self, checkpoint):
            assert loop_has_run.wait(30)

    async def both():
        saving = asyncio.create_task(ctx.asave_checkpoint(5))
        await asyncio.sleep(0)
        loop_has_run.set()
        await saving

    loop_has_run, ctx = threading.Event(), context(_keeper=Slow())
    asyncio.run(both())
    assert ctx.checkpoint == 5
