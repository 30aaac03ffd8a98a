"""The graph that `langgraph.json` serves."""

from agent.graph import build_graph

graph = build_graph()
