"""New SQLite ledgers in pytest's own process are copies of the first, which the migrations made.

Servers, commands, PostgreSQL, and any database that already holds a ledger really migrate.
"""

import secrets
from contextlib import contextmanager
from unittest import mock

from alembic import command


@contextmanager
def template_database():
    upgrade, dumps = command.upgrade, {}

    def upgrade_or_copy(config, revision):
        connection = config.attributes["connection"]
        sqlite = connection.dialect.name == "sqlite" and connection.connection.driver_connection
        if not sqlite or sqlite.execute("SELECT 1 FROM sqlite_master").fetchall():
            upgrade(config, revision)
        elif (kind := (revision, config.attributes.get("new"))) not in dumps:
            upgrade(config, revision)
            dumps[kind] = list(sqlite.iterdump())[1:-1]  # without BEGIN and COMMIT
        else:
            for statement in dumps[kind]:
                sqlite.execute(statement)
            if any("signoff_salt" in statement for statement in dumps[kind]):  # each ledger has its own
                sqlite.execute("UPDATE signoff_salt SET value = ?", [secrets.token_hex()])

    with mock.patch.object(command, "upgrade", upgrade_or_copy):
        yield
