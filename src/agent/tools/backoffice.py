"""The sample shop's own tables, beside the ledger's, and the helper that makes its writes exactly-once."""

from collections.abc import Callable
from typing import Annotated, Any
from weakref import WeakSet

import sqlalchemy as sa
from pydantic import AfterValidator, StringConstraints
from sqlalchemy import Connection, Row, Table, insert, select

from signoff import current_call, entry
from signoff.ledger.database import Database

_SHOP = sa.MetaData()


def _table(name: str, key: str, *texts: str, others: tuple[Any, ...] = ()) -> Table:
    columns = (sa.Column(text, sa.Text, nullable=False) for text in texts)
    return Table(f"sample_{name}", _SHOP, sa.Column(key, sa.Text, primary_key=True), *columns, *others)


users = _table("users", "id", "nickname", "email")
orders = _table(
    *("orders", "id", "user_id", "item", "status"),
    others=(
        sa.Column("total_cents", sa.BigInteger, nullable=False),
        sa.Column("refunded_cents", sa.BigInteger, nullable=False, server_default="0"),
        sa.CheckConstraint("refunded_cents BETWEEN 0 AND total_cents"),
    ),
)
refunds = _table(
    *("refunds", "id", "order_id", "reason"),
    others=(
        sa.Column("cents", sa.BigInteger, nullable=False),
        sa.Column("approvers", sa.JSON, nullable=False),
    ),
)
posts = _table("posts", "id", "title", "content")
cities = _table("cities", "name", "local_name", "country", "known_for")
effects = _table("effects", "key", "result")

_SEED: dict[Table, list[tuple[Any, ...]]] = {
    users: [
        ("u-1", "Alice", "alice@example.com"),
        ("u-2", "小明", "xiaoming@example.com"),
        ("u-3", "Chloé", "chloe@example.com"),
    ],
    orders: [
        ("o-1", "u-1", "Headphones", "paid", 29_900, 0),
        ("o-2", "u-1", "Laptop", "paid", 500_000, 0),
        ("o-3", "u-2", "龙井茶", "paid", 8_850, 0),
        ("o-4", "u-3", "Standing desk", "paid", 124_000, 0),
    ],
    cities: [
        ("Hangzhou", "杭州", "China", "West Lake (西湖) and Longjing tea"),
        ("Beijing", "北京", "China", "the Forbidden City"),
        ("Shanghai", "上海", "China", "the Bund"),
        ("Munich", "München", "Germany", "Oktoberfest"),
    ],
}
_stocked: WeakSet[Database] = WeakSet()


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
    """The running deployment's, with the shop's tables made and filled on first use."""
    if (db := entry.current().db) not in _stocked:
        with db.write() as connection:
            if not sa.inspect(connection).has_table(users.name):
                _SHOP.create_all(connection)
                for table, rows in _SEED.items():
                    connection.execute(insert(table).values(rows))
        _stocked.add(db)
    return db


def fetch(connection: Connection, source: Table, row_id: str) -> Row[Any]:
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
