"""Metrics, health, the API, hooks and the page."""
