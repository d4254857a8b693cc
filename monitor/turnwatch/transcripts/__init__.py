"""Finds, reads and follows transcript files."""
