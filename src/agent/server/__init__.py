"""The paths that a `langgraph.json` of the first release names."""
