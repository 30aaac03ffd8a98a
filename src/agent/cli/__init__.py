"""Released under this name. It lives in `signoff` now."""
