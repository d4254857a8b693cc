"""Demonstrations that run the real commands in a temporary folder."""
