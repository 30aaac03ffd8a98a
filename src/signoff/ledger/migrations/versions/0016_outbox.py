"""One table has the lease, the back-off and the place on the audit trail of every destination."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "signoff_outbox",
        sa.Column("destination", sa.Text, primary_key=True),
        sa.Column("delivered", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False, server_default="0"),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Column("problem", sa.Text),
    )
    for table, key in {"webhooks": "'webhook:' || receiver", "slack_channels": "'slack:' || channel"}.items():
        rows = f"SELECT {key}, delivered, due_at, failures, problem FROM signoff_{table}"
        op.execute(f"INSERT INTO signoff_outbox {rows}")
        op.drop_table(f"signoff_{table}")
    with op.batch_alter_table("signoff_slack_clicks") as clicks:
        clicks.drop_column("problem")
