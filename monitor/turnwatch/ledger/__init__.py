"""The signed hash chain: writing it, verifying it, and proofs."""
