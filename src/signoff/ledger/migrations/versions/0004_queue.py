"""The inbox counts and orders requests by whom they await, and by when they last moved."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("signoff_requests", sa.Column("awaits", sa.Text))
    op.add_column("signoff_requests", sa.Column("moved", sa.BigInteger, nullable=False, server_default="0"))
    op.execute(
        "UPDATE signoff_requests SET moved = "
        "coalesce((SELECT max(seq) FROM signoff_audit WHERE request_id = signoff_requests.id), seq)"
    )
    connection, after = op.get_bind(), 0
    page = sa.text(
        "SELECT seq, body FROM signoff_requests WHERE seq > :after AND lane IS NOT NULL"
        " AND status IN ('pending', 'unknown') ORDER BY seq LIMIT 200"
    )
    while rows := connection.execute(page, {"after": after}).all():
        values = [{"seq": seq, "awaits": _awaits(json.loads(body))} for seq, body in rows]
        connection.execute(sa.text("UPDATE signoff_requests SET awaits = :awaits WHERE seq = :seq"), values)
        after = rows[-1].seq
    waits = sa.text("awaits IS NOT NULL")
    for name, order in (("awaits", ["moved", "requester"]), ("awaits_requester", ["requester", "moved"])):
        columns = ["lane", "awaits", *order]
        op.create_index(
            f"signoff_requests_{name}",
            "signoff_requests",
            columns,
            sqlite_where=waits,
            postgresql_where=waits,
        )
    op.create_index("signoff_requests_moved", "signoff_requests", ["lane", "status", "moved"])


def _awaits(request: dict[str, Any]) -> str:
    """Takes every rule as unmet. The request's next change works out which are."""
    review, pending = request["review"], request["status"] == "pending"
    escalated = review["escalated_at"] is not None
    rules = [
        [rule["roles"] + (rule["escalate_to"] if escalated else []), rule["self_approval"]]
        for rule in review["verdicts"]
    ]
    votes = [vote for vote in review["votes"] if pending and vote["revision"] == review["revision"]]
    voters = sorted(vote["voter"]["name"] for vote in votes if not vote.get("dropped"))
    question = request["call"]["answer_schema"] is not None
    return json.dumps([request["status"], escalated and pending, None if question else rules, voters])
