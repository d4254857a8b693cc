"""Measures each turn of a run, and turns the measurements into a score."""
