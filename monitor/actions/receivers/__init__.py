"""Where alerts go: one module for each kind of receiver."""

from monitor.actions.receivers.base import Receiver
from monitor.actions.receivers.settings import configure

__all__ = ["Receiver", "configure"]
