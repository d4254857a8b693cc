"""Starts the agent of `turnwatch run`, finds its transcripts, and holds it to its limits."""
