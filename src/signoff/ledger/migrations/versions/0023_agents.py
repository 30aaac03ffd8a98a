"""Each request and each grant names its agent."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"

_PAGE = sa.text("SELECT seq, id, body FROM signoff_requests WHERE seq > :after ORDER BY seq LIMIT 200")


def upgrade() -> None:
    for table in ("signoff_requests", "signoff_summaries"):
        op.add_column(table, sa.Column("agent", sa.Text, nullable=False, server_default=""))
    connection, after = op.get_bind(), 0
    while rows := connection.execute(_PAGE, {"after": after}).all():
        agents = {row.id: _agent(json.loads(row.body)) for row in rows}
        values = [{"id": id, "agent": agent, "folded": agent.lower()} for id, agent in agents.items()]
        connection.execute(sa.text("UPDATE signoff_requests SET agent = :folded WHERE id = :id"), values)
        connection.execute(sa.text("UPDATE signoff_summaries SET agent = :agent WHERE id = :id"), values)
        after = rows[-1].seq
    listed = sa.text("lane IS NOT NULL")
    for order in ("seq", "moved"):  # the API's, and the inbox's
        op.create_index(
            f"signoff_requests_agent_{order}",
            "signoff_requests",
            ["agent", "lane", "status", order],
            sqlite_where=listed,
            postgresql_where=listed,
        )
    op.create_index("signoff_summaries_agent", "signoff_summaries", ["agent", "day"])

    of_request = sa.text("SELECT agent FROM signoff_summaries WHERE id = :request_id")
    for id, body in connection.execute(sa.text("SELECT id, body FROM signoff_grants")).all():
        grant = json.loads(body)
        grant["agent"] = connection.scalar(of_request, {"request_id": grant["request_id"]}) or ""
        connection.execute(
            sa.text("UPDATE signoff_grants SET body = :body WHERE id = :id"),
            {"id": id, "body": json.dumps(grant)},
        )


def _agent(request: dict[str, Any]) -> str:
    origin = request["origin"]
    if origin.get("via") in ("mcp", "http"):
        return str(request["requester"])
    return str(origin.get("graph") or origin.get("wake") or "")
