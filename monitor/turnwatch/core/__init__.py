"""This package draws conclusions from a transcript, without any I/O or clock."""
