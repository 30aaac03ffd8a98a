"""A deterministic simulator over the real ledger, executor, gateway and waker. See docs/design.md."""
