"""Turns the bytes of a transcript into events."""
