"""Holds the script that agents call as a hook, its installer, and the sidecar's answers."""
