"""Released under this name. It lives in `signoff` now."""

from signoff.workers import CurrentCall, current_call

__all__ = ["CurrentCall", "current_call"]
