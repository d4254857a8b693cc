"""Finds the claims of success in what an agent says."""
