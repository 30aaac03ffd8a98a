"""Released under this name. It lives in `signoff` now."""

from signoff.settings import Settings, load_settings

__all__ = ["Settings", "load_settings"]
