"""The sample back office's tables, and the helper that makes its writes exactly-once."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, StringConstraints
from sqlalchemy import JSON, Connection, Row, TableClause, column, insert, select, table

from agent.approvals.execution import current_call
from agent.db import Database, open_database
from agent.settings import load_settings

users = table("sample_users", *map(column, ("id", "nickname", "email")))
orders = table(
    "sample_orders", *map(column, ("id", "user_id", "item", "status", "total_cents", "refunded_cents"))
)
refunds = table(
    "sample_refunds", *map(column, ("id", "order_id", "cents", "reason")), column("approvers", JSON)
)
posts = table("sample_posts", *map(column, ("id", "title", "content")))
cities = table("sample_cities", *map(column, ("name", "local_name", "country", "known_for")))
effects = table("sample_effects", *map(column, ("key", "result")))


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    if not text.strip():
        raise ValueError("must not be empty")
    return text


Text = Annotated[str, AfterValidator(_storable)]
Id = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=64), AfterValidator(_storable)
]


def database() -> Database:
    return open_database(load_settings())


def fetch(connection: Connection, source: TableClause, row_id: str) -> Row[Any]:
    row = connection.execute(select(source).where(source.c.id == row_id)).first()
    if row is None:
        raise ValueError(f"There is no {source.name.removeprefix('sample_').removesuffix('s')} {row_id}.")
    return row


def once(effect: Callable[[Connection], str]) -> str:
    """Commit the effect together with its idempotency key, so that a retry finds the first result."""
    key = current_call().idempotency_key
    with database().write() as connection:
        result: str | None = connection.scalar(select(effects.c.result).where(effects.c.key == key))
        if result is None:
            result = effect(connection)
            connection.execute(insert(effects).values(key=key, result=result))
    return result
