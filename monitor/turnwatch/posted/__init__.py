"""Writes down the tasks and spans that arrive over HTTP, to be read like any transcript."""
