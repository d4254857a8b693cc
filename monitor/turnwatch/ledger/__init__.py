"""Writes, signs, verifies and prunes the ledger's hash chain, and records proofs in it."""
