"""One SQLite file: the ledger, the outbox, and what the sidecar remembers across a restart."""
