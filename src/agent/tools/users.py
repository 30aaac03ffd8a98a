import json
from typing import Any, Literal

from langchain_core.tools import tool
from pydantic import BaseModel, ValidationInfo, field_validator
from sqlalchemy import Connection, delete, select, update

from agent.tools.backoffice import Id, Text, database, fetch, once, orders, users
from agent.tools.mail import check_address, check_header
from signoff import current_call, gated


@gated(summary="Look up user {user_id}", idempotent=True)
@tool
def lookup_user(user_id: Id) -> str:
    """Look up a user, such as u-1."""
    with database().read() as connection:
        return json.dumps(fetch(connection, users, user_id)._asdict(), ensure_ascii=False)


class Change(BaseModel):
    user_id: Id
    field: Literal["nickname", "email"]
    new_value: Text

    @field_validator("new_value")
    @classmethod
    def _fits_the_field(cls, value: str, info: ValidationInfo) -> str:
        return check_address(value) if info.data.get("field") == "email" else check_header(value)


def old_and_new(args: dict[str, Any]) -> dict[str, Any]:
    with database().read() as connection:
        old = getattr(fetch(connection, users, args["user_id"]), args["field"])
    return {"old_value": old, "new_value": args["new_value"]}


@gated(summary="Change the {field} of user {user_id}", preview=old_and_new, idempotent=True)
@tool(args_schema=Change)
def update_user_info(user_id: str, field: str, new_value: str) -> str:
    """Change a user's nickname or email."""

    def change(connection: Connection) -> str:
        old, shown = getattr(fetch(connection, users, user_id), field), current_call().facts["old_value"]
        if old != shown:
            raise ValueError(f"The {field} changed from {shown} to {old} while the request waited.")
        connection.execute(update(users).where(users.c.id == user_id).values({field: new_value}))
        return f"Changed the {field} of {user_id} from {old} to {new_value}."

    return once(change)


def _open_orders(connection: Connection, user_id: str) -> list[str]:
    query = select(orders.c.id).where(orders.c.user_id == user_id, orders.c.status != "cancelled")
    return list(connection.scalars(query.order_by(orders.c.id)))


def what_goes(args: dict[str, Any]) -> dict[str, Any]:
    with database().read() as connection:
        user = fetch(connection, users, args["user_id"])
        return {
            "nickname": user.nickname,
            "email": user.email,
            "cancels_orders": _open_orders(connection, user.id),
        }


@gated(summary="Delete user {user_id} and cancel their orders", preview=what_goes, idempotent=True)
@tool
def delete_user(user_id: Id) -> str:
    """Delete a user for good, and cancel their orders."""

    def remove(connection: Connection) -> str:
        fetch(connection, users, user_id)
        cancelled = _open_orders(connection, user_id)
        if unseen := set(cancelled) - set(current_call().facts["cancels_orders"]):
            raise ValueError(
                f"The user has orders that the reviewer did not see: {', '.join(sorted(unseen))}."
            )
        connection.execute(update(orders).where(orders.c.id.in_(cancelled)).values(status="cancelled"))
        connection.execute(delete(users).where(users.c.id == user_id))
        return f"Deleted user {user_id}. Cancelled orders: {', '.join(cancelled) or 'none'}."

    return once(remove)


def _user(args: dict[str, Any]) -> str:
    return f"user:{args['user_id']}"


# Not in the decorators, since approvals and grants that are stored are bound to each tool's text.
update_user_info = gated(update_user_info, subject=_user)
delete_user = gated(delete_user, subject=_user)
