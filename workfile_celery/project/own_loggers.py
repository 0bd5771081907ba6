"""The loggers through which a fleet's processes say what went wrong."""

import logging
from typing import Final

_OWNERS: Final = {"workfile", "celery", "kombu", "uvicorn"}


def enable_own_loggers() -> None:
    """Undo `disable_existing_loggers` for them, which is the default of Django's LOGGING and of `dictConfig`.

    It silences whatever was imported first, and here that is the process that loads the team's code.
    """
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if isinstance(logger, logging.Logger) and name.partition(".")[0] in _OWNERS:
            logger.disabled = False
