"""The subjects of each call that has started. Triggers keep the inbox's lanes and tallies."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_LANE = "INSERT INTO signoff_lanes (lane) SELECT NEW.lane WHERE NEW.lane IS NOT NULL ON CONFLICT DO NOTHING;"
_TALLY = (
    "INSERT INTO signoff_tallies SELECT {row}.lane, {row}.awaits, {row}.requester, {step}"
    " WHERE {row}.lane IS NOT NULL AND {row}.awaits IS NOT NULL ON CONFLICT (lane, awaits, requester)"
    " DO UPDATE SET waiting = signoff_tallies.waiting + excluded.waiting;"
)
_JOIN, _LEAVE = _TALLY.format(row="NEW", step=1), _TALLY.format(row="OLD", step=-1)
_MOVED = " OR ".join(f"coalesce(OLD.{name}, '') <> coalesce(NEW.{name}, '')" for name in ("lane", "awaits"))
# During a rolling upgrade, processes of format 0014 still count by themselves. They never write `subjects`,
# so their rows set off neither trigger.
_TRIGGERS = {
    "signoff_request_opened": ("INSERT", "NEW.subjects IS NOT NULL", _LANE + _JOIN),
    "signoff_request_moved": ("UPDATE OF subjects", _MOVED, _LANE + _LEAVE + _JOIN),
}


def upgrade() -> None:
    op.add_column("signoff_requests", sa.Column("subjects", sa.Text))
    some = sa.text("subjects <> ''")
    op.create_index(
        "signoff_requests_subjects",
        "signoff_requests",
        ["status", "moved"],
        sqlite_where=some,
        postgresql_where=some,
    )
    for name, (event, condition, body) in _TRIGGERS.items():
        action = f"BEGIN {body} END"
        if op.get_bind().dialect.name == "postgresql":
            function = f"BEGIN {body} RETURN NULL; END"
            op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {function} $$")
            action = f"EXECUTE FUNCTION {name}()"
        when = f"AFTER {event} ON signoff_requests FOR EACH ROW WHEN ({condition})"
        op.execute(f"CREATE TRIGGER {name} {when} {action}")
