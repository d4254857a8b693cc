"""Where alerts go: one module for each kind of receiver."""

from monitor.alerts.receivers.base import Receiver
from monitor.alerts.receivers.settings import configure

__all__ = ["Receiver", "configure"]
