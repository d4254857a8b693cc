"""Keeps a long-lived sidecar fit: tunes its interpreter, and prunes and exports its state."""
