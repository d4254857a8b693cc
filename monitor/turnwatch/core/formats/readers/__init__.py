"""Has a module for each agent's transcripts, which turns its records into events."""
