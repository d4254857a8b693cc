"""Puts finished transcripts through the core, on all cores or on a cluster."""
