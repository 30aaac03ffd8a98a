"""The real graph with no server, and a `pay` tool whose effects can be counted."""

from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agent import build_graph
from agent.approvals.ledger import Ledger
from agent.approvals.request import LOCAL
from agent.settings import load_settings
from tests.scripted import Scripted


class Chat:
    """One thread. With no turns the offline model answers; with no tools it has the sample ones."""

    def __init__(self, *turns, tools=None, model=None):
        self._parts = {"model": Scripted(turns=list(turns)) if turns else model, "tools": tools}
        self.saver = InMemorySaver()
        self.config = {"configurable": {"thread_id": str(uuid4())}}
        self.reload()

    def reload(self):
        """As after a restart: the settings and the policy are read again."""
        self.graph = build_graph(**self._parts, checkpointer=self.saver)
        self.ledger = Ledger(load_settings())

    def run(self, value, **options):
        """Returns the interrupts that the run paused on."""
        return list(self.graph.invoke(value, self.config, **options).get("__interrupt__", []))

    def say(self, text="Go.", **options):
        return self.run({"messages": [("user", text)]}, **options)

    def resume(self, value):
        return self.run(Command(resume=value))

    def request(self, interrupt):
        return self.ledger.get(interrupt.value["request_id"], LOCAL)

    @property
    def messages(self):
        return self.graph.get_state(self.config).values["messages"]

    @property
    def results(self):
        return [message.text for message in self.messages if isinstance(message, ToolMessage)]


def payments():
    """A fresh list, and a tool that appends to it."""
    paid = []

    @tool
    def pay(to: str, amount: int = 10) -> str:
        """Pay someone."""
        paid.append((to, amount))
        return f"Paid {amount} to {to}."

    return paid, pay
