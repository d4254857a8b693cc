"""Tying a process to a session, and stopping it."""
