"""Released under this name. It lives in `signoff` now."""

from signoff.langgraph.tool import GatedTool, gated

__all__ = ["GatedTool", "gated"]
