"""The tools of this stored deployment. An approval is bound to a tool's text, so never edit or reformat them.

Each effect is a line of `effects.txt` in the server's folder.
"""

import threading
from pathlib import Path

from langchain_core.tools import tool

from signoff import OutcomeUnknown, gated

EFFECTS = Path("effects.txt")


def record(*words):
    with EFFECTS.open("a", encoding="utf-8") as lines:
        print(*words, file=lines)


def read_order(args):
    if Path(f"{args['order']}.down").exists():
        raise ConnectionError("The shop is down.")
    lines = [line.split() for line in EFFECTS.read_text(encoding="utf-8").splitlines()]
    paid = sum(int(line[2]) for line in lines if line[:2] == ["pay", args["order"]])
    if paid + args["amount"] > 2000:
        raise ValueError("That is more than the order is worth.")
    return {"paid": paid}


@gated(summary="Pay {amount} for {order}", preview=read_order)
@tool
def pay(order: str, amount: int) -> str:
    """Pay for an order."""
    record("pay", order, amount)
    return f"Paid {amount} for {order}."


@gated(secret=["password"], summary="Log in to {host} with {password}")
@tool
def login(host: str, password: str) -> str:
    """Log in."""
    record("login", host, password)
    return f"Logged in with {password}."


@tool
def tip(to: str, amount: int) -> str:
    """Give a tip."""
    record("tip", to, amount)
    return f"Tipped {to} {amount}."


@tool
def mail(to: str, text: str) -> str:
    """Send a mail."""
    record("mail", to, text)
    return f"Mailed {to}."


@tool
def ship(parcel: str) -> str:
    """Ship a parcel."""
    record("ship", parcel)
    return f"Shipped {parcel}."


@tool
def attempt(outcome: str) -> str:
    """End badly: fails, lost or hangs."""
    record("attempt", outcome)
    if outcome == "hangs":
        threading.Event().wait()
    if outcome == "lost":
        raise OutcomeUnknown("The bank did not answer.")
    raise RuntimeError("The bank said no.")


@gated(timeout=1)
@tool
def dawdle() -> str:
    """Outlast the time limit."""
    threading.Event().wait()
    return "Never."
