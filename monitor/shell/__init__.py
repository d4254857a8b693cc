"""Command text to programs run, whose exit status shows, and effects."""
