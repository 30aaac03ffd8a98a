"""What has been spent from each budget.

A pot keeps a running total, and each spending notes the total before it. So the sum over a window is one
subtraction, however many calls it holds.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from decimal import Context, Decimal

from sqlalchemy import Connection, bindparam, insert, select, update

from signoff.core import erasure
from signoff.core.request import Charge, digest
from signoff.ledger.tables import pots, requests, spending

_EXACT = Context(prec=1000)  # enough for a sum of any floats
_ERASED = "erased:"  # and the pot's name, in place of its key. No real key, which is JSON, starts so
_TOTALS = select(pots.c.rule, pots.c.total).where(pots.c.pot == bindparam("pot"))
_BEFORE_WINDOW = (
    select(spending.c.total_before)
    .where(
        spending.c.pot == bindparam("pot"),
        spending.c.rule == bindparam("rule"),
        spending.c.at > bindparam("since"),
    )
    .order_by(spending.c.at, spending.c.seq)
    .limit(1)
)


def spent(connection: Connection, charge: Charge, at: datetime) -> Decimal:
    """What a condition that is no longer in the policy has spent counts too, so an edit refills nothing."""
    pot, since, total = _pot(charge), at.timestamp() - charge.per, Decimal(0)
    for rule, now in connection.execute(_TOTALS, {"pot": pot}).all():
        window = {"pot": pot, "rule": rule, "since": since}
        if rule not in charge.others and (before := connection.scalar(_BEFORE_WINDOW, window)) is not None:
            total = _EXACT.add(total, _EXACT.subtract(Decimal(now), Decimal(before)))
    return total


def exceeded(connection: Connection, charges: Sequence[Charge], at: datetime) -> Charge | None:
    """A budget that has no room for the call. One that denies comes first."""
    for charge in sorted(charges, key=lambda charge: charge.over != "deny"):
        if charge.amount is None or _EXACT.add(spent(connection, charge, at), charge.amount) > charge.max:
            return charge
    return None


def spend(connection: Connection, request_id: str, charges: Sequence[Charge], at: datetime) -> None:
    # Budgets that differ only in their limits share a pot.
    for pot, charge in {_pot(charge): charge for charge in charges}.items():
        this = pots.c.pot == pot, pots.c.rule == charge.rule
        row = connection.execute(select(pots.c.total, pots.c.at).where(*this)).first()
        before, last = row or ("0", 0.0)
        time = max(at.timestamp(), last)  # the totals must stay in order, though clocks differ
        values = {
            "total": str(_EXACT.add(Decimal(before), charge.amount or 0)),
            "at": time,
            "key": charge.key,
        }
        names = {"pot": pot, "rule": charge.rule}
        if row:
            connection.execute(update(pots).where(*this).values(values))
        else:
            connection.execute(insert(pots), {**names, **values, "measure": charge.measure})
        connection.execute(
            insert(spending), {**names, "request_id": request_id, "total_before": before, "at": time}
        )


def spenders(
    connection: Connection, charge: Charge, at: datetime, before: int, limit: int
) -> list[tuple[int, str]]:
    """The requests that `spent` counts, newest first, each with its place."""
    query = select(spending.c.seq, spending.c.request_id).where(
        spending.c.pot == _pot(charge),
        spending.c.rule.not_in(charge.others),
        spending.c.at > at.timestamp() - charge.per,
        spending.c.seq < before,
    )
    return [(seq, id) for seq, id in connection.execute(query.order_by(spending.c.seq.desc()).limit(limit))]


def keys_in_use(connection: Connection, measure: str, since: float, limit: int) -> list[str]:
    """The values of `by` with spending since then, the latest first."""
    query = select(pots.c["key"]).where(pots.c.measure == measure, pots.c.at > since)
    return list(dict.fromkeys(connection.scalars(query.order_by(pots.c.at.desc()).limit(limit))))


def erase(connection: Connection, request_id: str) -> None:
    """A pot's key goes with the last request that spent from it. It is still found, by the key's digest."""
    own = select(spending.c.pot, spending.c.rule).where(spending.c.request_id == request_id)
    whole = select(spending.c.seq).join(requests, requests.c.id == spending.c.request_id)
    whole = whole.where(requests.c.erased_at.is_(None)).order_by(spending.c.at.desc()).limit(1)
    for pot, rule in connection.execute(own).all():
        if connection.scalar(whole.where(spending.c.pot == pot, spending.c.rule == rule)) is None:
            this = pots.c.pot == pot, pots.c.rule == rule, pots.c["key"] != json.dumps(None)
            connection.execute(update(pots).where(*this).values(key=_ERASED + pot))


def shown_key(charge: Charge) -> str:
    """As JSON."""
    return json.dumps(erasure.ERASED) if charge.key.startswith(_ERASED) else charge.key


def _pot(charge: Charge) -> str:
    erased = charge.key.startswith(_ERASED)
    return charge.key.removeprefix(_ERASED) if erased else digest(charge.measure, charge.key)
