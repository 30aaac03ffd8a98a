"""Released under this name. It lives in `signoff` now."""

from signoff.cli.main import app

__all__ = ["app"]
