"""Released under this name. It lives in `signoff` now."""

from signoff.server.auth import auth

__all__ = ["auth"]
