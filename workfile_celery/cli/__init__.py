"""The `workfile` command. Each command imports what it needs when it runs, so that all start quickly."""

import atexit
import gc
import sys


def main() -> None:
    # Or the interpreter would walk every object on its way out, for a tenth of a short command's time.
    atexit.register(gc.freeze)
    command, *words = sys.argv[1:] or [""]
    if command == "validate":
        # Most of what a check allocates is code that it imports, so frequent collections free nothing.
        gc.set_threshold(100_000)
    if command == "validate" and words and not any(word.startswith("-") for word in words):
        # This runs on every change to a file. Paths need no parser, which would take a third of its time.
        from pathlib import Path

        from workfile_celery.cli.exits import run_and_exit
        from workfile_celery.cli.validation import validate_files

        run_and_exit(lambda: validate_files(map(Path, words)))
    from workfile_celery.cli.app import run_command_line

    run_command_line()
