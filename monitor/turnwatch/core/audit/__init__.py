"""Judges the claims in an agent's prose by the evidence of its commands."""
