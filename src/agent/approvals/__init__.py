"""The gate, decisions, the policy and the ledger. Knows no HTTP and no particular tool."""
