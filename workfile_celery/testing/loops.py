"""Whether the caller is async code, which Django keeps from the database."""

import asyncio


def is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
