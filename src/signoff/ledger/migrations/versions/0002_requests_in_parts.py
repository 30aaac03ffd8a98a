"""A request is stored as a call, a review, an execution and an origin. The sample shop owns its tables."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"

Json = dict[str, Any]
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _rewrite_requests()
    op.create_index("signoff_requests_fingerprint", "signoff_requests", ["fingerprint", "seq"])
    running = sa.text("status = 'running'")
    op.create_index(
        "signoff_requests_running",
        "signoff_requests",
        ["status"],
        sqlite_where=running,
        postgresql_where=running,
    )
    op.create_table(
        "signoff_run_settings",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("request_id", sa.Text, nullable=False, unique=True),
        sa.Column("thread_id", sa.Text, nullable=False, index=True),
        sa.Column("data", sa.Text, nullable=False),
    )
    op.create_table(
        "signoff_servers",
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    if context.config.attributes["new"]:  # 0001 has only just made them; in an older database they hold data
        for name in ("users", "orders", "refunds", "posts", "cities", "effects"):
            op.drop_table(f"sample_{name}")


def _rewrite_requests() -> None:
    connection, after = op.get_bind(), 0
    page = sa.text("SELECT seq, body FROM signoff_requests WHERE seq > :after ORDER BY seq LIMIT 200")
    while rows := connection.execute(page, {"after": after}).all():
        bodies = [{"seq": seq, "body": json.dumps(_in_parts(json.loads(body)))} for seq, body in rows]
        connection.execute(sa.text("UPDATE signoff_requests SET body = :body WHERE seq = :seq"), bodies)
        after = rows[-1].seq


def _pick(old: Json, *keys: str) -> Json:
    return {key: old[key] for key in keys}


def _in_parts(old: Json) -> Json:
    properties = old["args_schema"].get("properties")
    return {
        **_pick(old, "id", "status", "requester", "created_at", "result"),
        "call": {
            **_pick(old, "name", "args", "policy_args", "description", "facts", "hints"),
            **_pick(old, "args_schema", "answer_schema", "idempotent"),
            # Format 0001 ran the arguments as shown, without a None that only stood for its default.
            "sent": {k: v for k, v in old["args"].items() if v is not None or not _optional(properties, k)},
        },
        "review": {
            **_pick(old, "verdicts", "original_args", "revision", "confirming", "listed", "escalated_at"),
            "original_facts": old["facts"],
            "votes": [_vote(vote, old["verdicts"]) for vote in old["decisions"]],
        },
        "execution": {
            **_pick(old, "claim", "lease_until", "attempts", "output", "settled_by"),
            "started": old["attempts"] > 0 or (old["status"] == "approved" and not old["decisions"]),
        },
        "origin": {
            **_pick(old, "turn", "prompt"),
            "conversation": old["thread_id"],
            "place": old["task"],
            "call_id": old["tool_call_id"],
            "wake": old["graph_id"],
            "details": old["shown"],
        },
    }


def _optional(properties: Json | None, name: str) -> bool:
    declared = None if properties is None else properties.get(name)
    return properties is None or (isinstance(declared, dict) and declared.get("default", ...) is None)


def _vote(old: Json, verdicts: list[Json]) -> Json:
    """Format 0001 kept the rules that a vote counted for, and not the voter's roles."""
    rules = [verdicts[position] for position in old["counts_for"] if position < len(verdicts)]
    roles = sorted({role for rule in rules for role in rule["roles"]})
    voter = {"name": old["by"], "roles": roles, "operator": old["by"] == "local"}
    return {"voter": voter, **_pick(old, "type", "at", "revision", "via", "message")}
