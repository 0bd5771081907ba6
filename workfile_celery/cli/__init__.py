"""The `workfile` command. Each command imports what it needs when it runs, so that all start quickly."""


def main() -> None:
    from workfile_celery.cli.app import run_command_line

    run_command_line()
