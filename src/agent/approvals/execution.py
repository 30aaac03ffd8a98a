"""Released under this name. It lives in `signoff` now."""

from signoff.executor import CurrentCall, current_call

__all__ = ["CurrentCall", "current_call"]
