import json
from decimal import Decimal
from typing import Annotated, Any

from langchain_core.tools import tool
from pydantic import AfterValidator, Field, WithJsonSchema
from sqlalchemy import Connection, Row, insert, select, update

from agent.tools.backoffice import Id, Text, database, fetch, once, orders, refunds
from signoff import current_call, gated

CENT = Decimal("0.01")


def _whole_cents(amount: Decimal) -> Decimal:
    if amount != amount.quantize(CENT):
        raise ValueError("must be a whole number of cents")
    return amount.quantize(CENT)


Money = Annotated[
    Decimal,
    Field(gt=0, lt=10**12, allow_inf_nan=False),
    AfterValidator(_whole_cents),
    WithJsonSchema({"type": "string", "description": "An amount of money, such as 12.50"}),
]


def _money(cents: int) -> str:
    return str(cents * CENT)


@gated(summary="Look up order {order_id}", idempotent=True)
@tool
def lookup_order(order_id: Id) -> str:
    """Look up an order, such as o-1, with its total and what has been refunded."""
    with database().read() as connection:
        order = fetch(connection, orders, order_id)
        paid_back = connection.execute(select(refunds).where(refunds.c.order_id == order_id)).all()
    found = {
        **{key: getattr(order, key) for key in ("id", "user_id", "item", "status")},
        "total": _money(order.total_cents),
        "refunded": _money(order.refunded_cents),
        "refunds": [
            {"amount": _money(r.cents), "reason": r.reason, "approvers": r.approvers} for r in paid_back
        ],
    }
    return json.dumps(found, ensure_ascii=False)


def _refundable(connection: Connection, order_id: str, cents: int) -> Row[Any]:
    order = fetch(connection, orders, order_id)
    if order.status == "cancelled":
        raise ValueError(f"Order {order_id} is cancelled.")
    if cents > (left := order.total_cents - order.refunded_cents):
        raise ValueError(f"Only {_money(left)} of order {order_id} is left to refund.")
    return order


def assess(args: dict[str, Any]) -> dict[str, Any]:
    """A sample score: up to 60 for the amount, 30 for its share of the order, 10 for an earlier refund."""
    cents = int(Decimal(args["amount"]) / CENT)
    with database().read() as connection:
        order = _refundable(connection, args["order_id"], cents)
    score = min(60, cents // 2000) + 30 * cents // order.total_cents + (10 if order.refunded_cents else 0)
    return {
        "risk_score": score,
        "suggestion": "Check the order and the reason first" if score >= 50 else "Looks routine",
        "item": order.item,
        "total": _money(order.total_cents),
        "already_refunded": _money(order.refunded_cents),
    }


@gated(summary="Refund {amount} of order {order_id}", preview=assess, idempotent=True)
@tool
def refund_order(order_id: Id, amount: Money, reason: Text) -> str:
    """Refund part or all of an order."""
    call, cents = current_call(), int(amount / CENT)

    def refund(connection: Connection) -> str:
        before = _refundable(connection, order_id, cents).refunded_cents
        # The gate has checked the facts, but another approved refund may have paid since.
        if call.approvers and _money(before) != (shown := call.facts.get("already_refunded", _money(before))):
            raise ValueError(f"It was approved when {shown} had been refunded, and now {_money(before)} has.")
        total = before + cents
        connection.execute(update(orders).where(orders.c.id == order_id).values(refunded_cents=total))
        row = {"id": call.request_id, "order_id": order_id, "cents": cents, "reason": reason}
        connection.execute(insert(refunds).values(**row, approvers=list(call.approvers)))
        return (
            f"Refunded {amount} of order {order_id}, approved by {', '.join(call.approvers) or 'the policy'}."
        )

    return once(refund)


# Not in the decorator, since approvals and grants that are stored are bound to the tool's text.
refund_order = gated(refund_order, subject=lambda args: f"order:{args['order_id']}")
