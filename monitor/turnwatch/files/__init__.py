"""Reads the files that users write, and writes files safely."""
