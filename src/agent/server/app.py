"""Released under this name. It lives in `signoff` now."""

from signoff.server.app import app

__all__ = ["app"]
