"""A project in the shape of LangGraph's template, with graphs, a login and a store of its own."""
