"""The real graph with no server, and a `pay` tool whose effects can be counted."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agent import build_graph
from signoff import Signoff
from signoff.core.execution import Claim
from signoff.core.request import LOCAL, Reading
from signoff.errors import Conflict, Invalid
from signoff.ledger.ledger import Answer
from tests.scripted import Scripted


class Chat:
    """One thread. With no turns the offline model answers; with no tools it has the sample ones."""

    def __init__(self, *turns, tools=None, model=None):
        self._parts = {"model": Scripted(turns=list(turns)) if turns else model, "tools": tools}
        self.saver = InMemorySaver()
        self.config = {"configurable": {"thread_id": str(uuid4())}}
        self._ahead = timedelta()
        self.reload()

    def reload(self, **parts):
        """As after a restart: the settings and the policy are read again."""
        self._parts |= parts
        self.signoff = Signoff(clock=lambda: datetime.now(UTC) + self._ahead)
        self.graph = build_graph(**self._parts, checkpointer=self.saver, signoff=self.signoff)
        self.ledger = self.signoff.requests

    def advance(self, **span):
        self._ahead += timedelta(**span)

    def run(self, value, **options):
        """Returns the interrupts that the run paused on."""
        return list(self.graph.invoke(value, self.config, **options).get("__interrupt__", []))

    def say(self, text="Go.", **options):
        return self.run({"messages": [("user", text)]}, **options)

    def resume(self, value):
        return self.run(Command(resume=value))

    def decide(self, interrupt, decision, person=LOCAL):
        """As a route does: the graph is not resumed."""
        return self.ledger.decide(person, [Answer(interrupt.value["request_id"], decision)], "test")[0]

    def request(self, interrupt):
        return self.ledger.get(interrupt.value["request_id"], LOCAL)

    @property
    def messages(self):
        return self.graph.get_state(self.config).values["messages"]

    @property
    def results(self):
        return [message.text for message in self.messages if isinstance(message, ToolMessage)]


def claim(request, token):
    """For a call with no facts, as a worker would make it."""
    return Claim(token, Reading(request.call))


def enrol(signoff, *people):
    """Give these people accounts, since an approval counts only while its giver has one."""
    for person in people:
        with suppress(Conflict, Invalid):  # it exists, or its name is reserved
            signoff.accounts.add(person.name, person.roles)


def payments():
    """A fresh list, and a tool that appends to it."""
    paid = []

    @tool
    def pay(to: str, amount: int = 10) -> str:
        """Pay someone."""
        paid.append((to, amount))
        return f"Paid {amount} to {to}."

    return paid, pay
