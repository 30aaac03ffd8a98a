"""Released under this name. It lives in `signoff` now."""

from signoff.identity.accounts import Accounts

__all__ = ["Accounts"]
