"""Answering an agent that asks: a nudge, a halt, or a claim handed back. Nothing is granted."""
