"""The one place where a refusal becomes a message and an exit code."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from workfile_celery.cli.output import INTERRUPTED, REFUSED, print_refusal, use_utf8
from workfile_celery.errors import WorkfileError


def run_and_exit(command: Callable[[], int | None]) -> NoReturn:
    use_utf8()
    try:
        code = command()
        sys.stdout.flush()
    except WorkfileError as refusal:
        print_refusal(refusal, as_json="--json" in sys.argv[1:])
        code = REFUSED
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again when it exits.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    sys.exit(code)
