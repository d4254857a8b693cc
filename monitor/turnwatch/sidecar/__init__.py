"""Wires the parts of a live sidecar together."""
