"""A notice names its request, and the status that it tells of, so that one that is out of date is dropped."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_STATUSES = {"Expired": "expired", "Outcome unknown": "unknown"}  # every other headline is of a pending one


def upgrade() -> None:
    op.add_column("signoff_notices", sa.Column("request_id", sa.Text))
    op.add_column("signoff_notices", sa.Column("status", sa.Text))
    connection = op.get_bind()
    fill = sa.text("UPDATE signoff_notices SET request_id = :id, status = :status WHERE seq = :seq")
    for seq, title, body in connection.execute(sa.text("SELECT seq, title, body FROM signoff_notices")).all():
        status = _STATUSES.get(title.partition(":")[0], "pending")
        connection.execute(fill, {"seq": seq, "id": body.rpartition("/")[2], "status": status})
