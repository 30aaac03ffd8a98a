"""Released under this name. It lives in `signoff` now."""

from signoff.checkpoints import checkpointer

__all__ = ["checkpointer"]
