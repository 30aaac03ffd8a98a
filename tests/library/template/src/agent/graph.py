from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from agent.model import StandIn
from agent.tools import Context, note, opening_hours, refund
from signoff.langgraph import SignoffMiddleware

support = create_agent(StandIn(), [refund, opening_hours], context_schema=Context)


def billing(config: RunnableConfig):
    """A factory. Its `refund` is another tool than that of `support`."""
    currency = config["configurable"].get("currency", "none")

    @tool
    def refund(invoice: str, cents: int) -> str:
        """Refund an invoice."""
        note(order=invoice, cents=cents, currency=currency)
        return f"Refunded {cents} cents."

    return create_agent(StandIn(), [refund], middleware=[SignoffMiddleware()])


def ask(state):
    return {"messages": [("ai", f"Hello, {interrupt('Name?')}.")]}


survey = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
