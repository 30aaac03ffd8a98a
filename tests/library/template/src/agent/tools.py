import json
from dataclasses import dataclass

from langchain.tools import ToolRuntime, tool

from signoff import gated


@dataclass
class Context:
    tenant: str = "none"


def note(**effect):
    with open("effects", "a") as file:
        print(json.dumps(effect), file=file)


@tool
def refund(order: str, amount: int, runtime: ToolRuntime[Context]) -> str:
    """Refund an order."""
    user = runtime.config["configurable"].get("langgraph_auth_user")
    tenants = [getattr(runtime.context, "tenant", None), runtime.config["configurable"].get("tenant")]
    runtime.store.put(("refunds",), order, {"amount": amount})
    note(
        order=order,
        amount=amount,
        user=user and user.identity,
        org=getattr(user, "org", None),
        tenants=tenants,
    )
    return f"Refunded {amount}."


refund = gated(refund)


@tool
def opening_hours() -> str:
    """Say when the shop is open."""
    return "Always."
