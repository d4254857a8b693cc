"""Finding, reading and following transcript files."""
