"""Released under this name. It lives in `signoff` now."""

from signoff.ledger.database import VERSION_TABLE, Database, open_database

__all__ = ["VERSION_TABLE", "Database", "open_database"]
