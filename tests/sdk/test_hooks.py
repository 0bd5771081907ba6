import logging
from contextlib import suppress

import pytest

from workfile_celery.sdk import ActionError, Connector, Context
from workfile_celery.sdk.connector import declarations_of

CTX = Context(
    run_id="r",
    workflow="w",
    step="s",
    attempt=1,
    connection=None,
    log=logging.getLogger(),
    emit=print,
    now=None,
)


@pytest.fixture
def shop():
    return Connector("shop")


def around(shop, call):
    return declarations_of(shop).hooks.around(CTX, call)


def test_the_first_hook_is_outermost_and_each_sees_the_exception(shop):
    seen = []
    for name in "ab":

        @shop.around_attempt
        def hook(ctx, name=name):
            seen.append(f"{name} {ctx.step}")
            try:
                yield
            except KeyError:
                seen.append(f"{name} saw")
                raise

    assert around(shop, lambda: 7) == 7
    seen.clear()
    with pytest.raises(KeyError):
        around(shop, lambda: {}["x"])
    assert seen == ["a s", "b s", "b saw", "a saw"]


def test_a_hook_cannot_turn_an_exception_into_a_success(shop):
    shop.around_attempt(lambda ctx: suppress(Exception))
    with pytest.raises(KeyError):
        around(shop, lambda: {}["x"])


def test_a_hook_that_fails_after_the_action_fails_the_attempt(shop):
    @shop.around_attempt
    def commit(ctx):
        yield
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        around(shop, lambda: 7)


def test_a_hook_that_fails_before_the_action_is_a_definite_failure(shop):
    shop.around_attempt(lambda ctx: suppress(Exception))

    @shop.around_attempt
    def connect(ctx):
        raise ConnectionResetError("gone")

    with pytest.raises(ActionError) as raised:
        around(shop, pytest.fail)
    assert (raised.value.code, raised.value.retryable) == ("action.hook", True)
    assert raised.value.message.endswith("ConnectionResetError: gone")


def test_only_the_start_hooks_that_have_not_returned_are_called_again(shop):
    calls, results = [], [1]
    shop.on_process_start(lambda: calls.append("first"))
    shop.on_process_start(lambda: calls.append(results[1]))
    hooks = declarations_of(shop).hooks
    with pytest.raises(IndexError):
        hooks.start()
    results.append("second")
    hooks.start()
    hooks.start()
    assert calls == ["first", "second"]


async def awaited(ctx=None):
    yield


def yields():
    yield


@pytest.mark.parametrize(
    ("declare", "function", "refusal"),
    [
        ("on_process_start", lambda ctx: None, "must take no arguments"),
        ("on_process_start", yields, "must not yield"),
        ("around_attempt", yields, "must take one argument"),
        ("around_attempt", awaited, "must not be async"),
        ("around_attempt", "hook", "must be a function"),
    ],
)
def test_a_hook_of_the_wrong_shape_is_refused_at_once(shop, declare, function, refusal):
    with pytest.raises(TypeError, match=refusal):
        getattr(shop, declare)(function)
