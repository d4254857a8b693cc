"""Serves metrics, health, the API, hooks and the page over HTTP."""
