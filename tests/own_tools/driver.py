"""Drives a graph in-process, by `invoke` or by `ainvoke`."""

import asyncio

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from signoff import Signoff
from tests.harness import APPROVE


class Chat:
    def __init__(self, graph, mode="invoke", thread="t", **configurable):
        self.graph, self.mode = graph, mode
        self.config = {"configurable": {"thread_id": thread, **configurable}}
        self.state = {}

    def send(self, input, **options):
        if self.mode == "invoke":
            self.state = self.graph.invoke(input, self.config, **options)
        else:
            self.state = asyncio.run(self.graph.ainvoke(input, self.config, **options))
        return self.waiting

    def say(self, text="Go.", **state):
        return self.send({"messages": [{"role": "user", "content": text}], **state})

    def answer(self, interrupt, decision=APPROVE):
        return self.send(Command(resume={interrupt.id: decision}))

    def approve(self, text="Go.", decision=APPROVE, **state):
        """One whole cycle. Returns the tool's message."""
        [interrupt] = self.say(text, **state)
        assert self.answer(interrupt, decision) == []
        return self.results[-1]

    def replay_tools(self):
        """Run the tools again from the checkpoint before them, as time travel does."""
        before = next(s for s in self.graph.get_state_history(self.config) if "tools" in s.next)
        self.state = self.graph.invoke(None, before.config)

    @property
    def waiting(self):
        return list(self.state.get("__interrupt__", ()))

    @property
    def results(self):
        return [message for message in self.state["messages"] if isinstance(message, ToolMessage)]


def status_of(interrupt):
    return Signoff().ledger.find(interrupt.value["request_id"]).status


def allow(*tools):
    return "".join(f'[[rule]]\ntool = "{tool}"\neffect = "allow"\n' for tool in tools)


def open_requests(thread="t"):
    return Signoff().ledger.of_conversation(thread)
