"""Sends alerts to where they go, with one module for each kind of receiver."""

from turnwatch.alerts.receivers.base import Receiver
from turnwatch.alerts.receivers.settings import configure

__all__ = ["Receiver", "configure"]
