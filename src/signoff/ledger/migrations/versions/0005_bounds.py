"""Budgets, grants, freezes and the versions of the policy."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "signoff_pots",
        *_texts("pot", "rule", "measure", "key", "total"),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("pot", "rule"),
    )
    op.create_index("signoff_pots_measure", "signoff_pots", ["measure", "at"])
    op.create_table(
        "signoff_spending",
        sa.Column("seq", Serial, primary_key=True),
        *_texts("pot", "rule", "request_id", "total_before"),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("signoff_spending_window", "signoff_spending", ["pot", "rule", "at", "seq"])
    op.create_table(
        "signoff_grants",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("holder", sa.Text, index=True),
        *_texts("body"),
    )
    op.create_table("signoff_freezes", sa.Column("tool", sa.Text, primary_key=True), *_texts("body"))
    op.create_table(
        "signoff_policies", sa.Column("seq", Serial, primary_key=True), *_texts("text", "author", "at")
    )
