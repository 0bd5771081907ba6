"""What Alembic runs, on the connection that `upgrade` gives it."""

from alembic import context

from workfile_celery.archive.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
