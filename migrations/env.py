"""Alembic's entry point. `upgrade_schema` runs it inside the transaction that it passes in."""

from alembic import context

from monitor.storage.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
