"""The ledger's tables, as queries see them. The migrations define them."""

from sqlalchemy import JSON, BigInteger, Boolean, Double, TableClause, column, table


def _table(name: str, *plain: str, **typed: type) -> TableClause:
    return table(f"signoff_{name}", *map(column, plain), *(column(k, t()) for k, t in typed.items()))


# `body` is the whole request as JSON. The other columns repeat parts of it for the indexes.
requests = _table(
    "requests",
    *("id", "thread_id", "turn", "task", "fingerprint", "status", "requester", "lane", "awaits", "body"),
    "subjects",  # of a call that has started, with spaces between them
    "would_have",
    "agent",  # in lower case
    "batch",  # for a step, its plan
    step_group=BigInteger,
    seq=BigInteger,
    moved=BigInteger,  # the number of the audit event that last gave it a new status, audience or revision
    due_at=Double,
    waited=Double,
    erased_at=Double,
)
mcp_cancellations = _table("mcp_cancellations", "ticket", at=Double)
salt = _table("salt", "value")
replays = _table("replays", "thread_id", "turn", restored_at=Double)
lanes = _table("lanes", "lane")
tallies = _table("tallies", "lane", "awaits", "requester", "waiting")
threads = _table(
    "threads",
    *("id", "owner", "graph_id", "attempts"),
    wake_at=Double,
    touched_at=Double,
    lease_until=Double,
    recovering=Boolean,
)
run_settings = _table("run_settings", "request_id", "thread_id", "data", seq=BigInteger)
servers = _table("servers", "description", seen_at=Double)
deployment = _table("deployment", "name", "policy_file", "policy_digest", tools=JSON)
deletions = _table("deletions", "thread_id", "owner", at=Double)
notices = _table(
    "notices", "target", "title", "body", "attempts", "request_id", "status", seq=BigInteger, due_at=Double
)
chat_queue = _table(
    "chat_queue", "thread_id", "owner", "id", "state", "graph_id", "body", seq=BigInteger, at=Double
)
outbox = _table("outbox", "destination", "failures", "problem", delivered=BigInteger, due_at=Double)
slack_links = _table("slack_links", "workspace", "member", "account")
slack_messages = _table("slack_messages", "channel", "request_id", "ts", "shown", open=Boolean)
slack_clicks = _table("slack_clicks", "id", "channel", "member", "reply", at=Double, due_at=Double)
audit = _table(
    "audit", "at", "request_id", "event", "actor", "data", "hash", "kept", "salt", "digest", seq=BigInteger
)
discards = _table("discards", "thread_id", "outcome", until=Double)
accounts = _table("accounts", "name", "token_hash", roles=JSON)
sessions = _table("sessions", "cookie_hash", "token_hash", expires_at=Double)
identities = _table("identities", "name", "issuer", "subject", valid_until=Double)
delegations = _table("delegations", "lender", "delegate", until=Double)
summaries = _table(
    "summaries",
    *("id", "agent", "tool", "rule", "outcome", "trouble", "votes"),
    day=BigInteger,  # since 1970, in UTC
    budgeted=Boolean,
    past_budget=Boolean,
    waited=Double,
)
pots = _table("pots", "pot", "rule", "measure", "key", "total", at=Double)
lineages = _table("lineages", "measure", "body")
spending = _table("spending", "pot", "rule", "request_id", "total_before", seq=BigInteger, at=Double)
grants = _table("grants", "id", "holder", "body", seq=BigInteger)  # `holder` is null once it has ended
deciders = _table("deciders", "name", "grant_id", seq=BigInteger)
freezes = _table("freezes", "tool", "body")
policies = _table("policies", "text", "author", "at", seq=BigInteger)
