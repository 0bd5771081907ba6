"""The `workfile` command. Each command imports what it needs when it runs, so that all start quickly."""

import atexit
import gc


def main() -> None:
    from workfile_celery.cli.app import run_command_line

    # Or the interpreter would walk every object on its way out, for a tenth of a short command's time.
    atexit.register(gc.freeze)
    run_command_line()
