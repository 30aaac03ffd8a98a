"""`signoff-hook`, which a coding agent runs before and after each of its tools.

It starts twice for every call, so it imports only the standard library, and none of its slow parts.
"""
