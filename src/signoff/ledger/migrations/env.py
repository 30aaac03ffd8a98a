"""Alembic's entry point. The database runs it inside a transaction that holds the write lock."""

from alembic import context

from signoff.ledger.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
