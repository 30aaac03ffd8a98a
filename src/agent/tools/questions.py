"""Released under this name. It lives in `signoff` now."""

from signoff.tools.questions import ask_human

__all__ = ["ask_human"]
