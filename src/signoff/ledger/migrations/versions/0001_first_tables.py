"""The ledger and the sample back office."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _ledger()
    _audit()
    _accounts()
    _back_office()


def _ledger() -> None:
    op.create_table(
        "signoff_requests",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("thread_id", sa.Text, nullable=False),
        sa.Column("turn", sa.Text, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("requester", sa.Text, nullable=False),
        sa.Column("lane", sa.Text),
        sa.Column("due_at", sa.Double),
        sa.Column("waited", sa.Double),
        sa.Column("body", sa.Text, nullable=False),
        sa.Index("signoff_requests_turn", "thread_id", "turn"),
        sa.Index("signoff_requests_lane", "lane", "status", "seq"),
        sa.Index("signoff_requests_requester", "requester", "lane", "status", "seq"),
        sa.Index("signoff_requests_due", "due_at"),
    )
    op.create_table("signoff_lanes", sa.Column("lane", sa.Text, primary_key=True))
    op.create_table(
        "signoff_threads",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("graph_id", sa.Text, nullable=False),
        sa.Column("wake_at", sa.Double, index=True),
        sa.Column("touched_at", sa.Double, nullable=False),
        sa.Column("lease_until", sa.Double, nullable=False, server_default="0"),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("recovering", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "signoff_deletions",
        sa.Column("thread_id", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "signoff_notices",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False, index=True),
    )


def _audit() -> None:
    op.create_table(
        "signoff_audit",
        sa.Column("seq", Serial, primary_key=True, autoincrement=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Index("signoff_audit_request", "request_id", "seq"),
    )
    if op.get_bind().dialect.name == "sqlite":
        for action in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER signoff_audit_no_{action} BEFORE {action} ON signoff_audit "
                "BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION signoff_audit_refuse() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$"
        )
        op.execute(
            "CREATE TRIGGER signoff_audit_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON signoff_audit "
            "EXECUTE FUNCTION signoff_audit_refuse()"
        )


def _accounts() -> None:
    op.create_table(
        "signoff_accounts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("roles", sa.JSON, nullable=False),
        sa.Column("token_hash", sa.Text, nullable=False, unique=True),
    )
    op.create_table(
        "signoff_sessions",
        sa.Column("cookie_hash", sa.Text, primary_key=True),
        sa.Column("token_hash", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )


def _back_office() -> None:
    users = op.create_table(
        "sample_users",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("nickname", sa.Text, nullable=False),
        sa.Column("email", sa.Text, nullable=False),
    )
    orders = op.create_table(
        "sample_orders",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("item", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("total_cents", sa.BigInteger, nullable=False),
        sa.Column("refunded_cents", sa.BigInteger, nullable=False, server_default="0"),
        sa.CheckConstraint("refunded_cents BETWEEN 0 AND total_cents"),
    )
    op.create_table(
        "sample_refunds",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("order_id", sa.Text, nullable=False),
        sa.Column("cents", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("approvers", sa.JSON, nullable=False),
    )
    op.create_table(
        "sample_posts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )
    cities = op.create_table(
        "sample_cities",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("local_name", sa.Text, nullable=False),
        sa.Column("country", sa.Text, nullable=False),
        sa.Column("known_for", sa.Text, nullable=False),
    )
    op.create_table(
        "sample_effects",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("result", sa.Text, nullable=False),
    )
    _seed(
        users,
        ("u-1", "Alice", "alice@example.com"),
        ("u-2", "小明", "xiaoming@example.com"),
        ("u-3", "Chloé", "chloe@example.com"),
    )
    _seed(
        orders,
        ("o-1", "u-1", "Headphones", "paid", 29_900, 0),
        ("o-2", "u-1", "Laptop", "paid", 500_000, 0),
        ("o-3", "u-2", "龙井茶", "paid", 8_850, 0),
        ("o-4", "u-3", "Standing desk", "paid", 124_000, 0),
    )
    _seed(
        cities,
        ("Hangzhou", "杭州", "China", "West Lake (西湖) and Longjing tea"),
        ("Beijing", "北京", "China", "the Forbidden City"),
        ("Shanghai", "上海", "China", "the Bund"),
        ("Munich", "München", "Germany", "Oktoberfest"),
    )


def _seed(table: sa.Table, *rows: tuple[object, ...]) -> None:
    op.bulk_insert(table, [dict(zip(table.c.keys(), row, strict=True)) for row in rows])
