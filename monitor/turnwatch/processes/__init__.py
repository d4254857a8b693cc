"""Ties a process to a session, and stops it."""
