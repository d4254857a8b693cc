"""Asks running sidecars and collectors, on behalf of a command."""
