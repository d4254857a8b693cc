"""Connects agent frameworks to a sidecar through `turnwatch.client`."""
