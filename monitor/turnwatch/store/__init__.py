"""One SQLite file holds the ledger, the outbox, and what a sidecar remembers across restarts."""
