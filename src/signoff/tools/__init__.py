"""Where tools come from: Python modules, MCP servers, and the one that asks a question."""
