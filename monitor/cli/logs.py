"""Logs on standard error: readable on a terminal, JSON otherwise."""

import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict

from monitor.core.redact import redact
from monitor.core.text import one_line

# The link to the page is the one secret that is meant to be shown.
_VERBATIM = ("link", "public_key", "exception")


def configure_logs(level: int = logging.INFO) -> None:
    terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(
                fmt="%H:%M:%S" if terminal else "iso", utc=not terminal
            ),
            structlog.processors.format_exc_info,
            _make_safe,
            structlog.dev.ConsoleRenderer(sort_keys=False, pad_event_to=24, repr_native_str=False)
            if terminal
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )


class _Stderr:
    def _write(self, message: str) -> None:
        try:
            print(message, file=sys.stderr, flush=True)
        except OSError:  # a full disk or a closed pipe must not end the watch
            return

    debug = info = warning = error = critical = exception = _write


def _make_safe(_logger: Any, _method: str, event: EventDict) -> EventDict:
    for key, value in event.items():
        if key not in _VERBATIM and not isinstance(value, int | float | None):
            event[key] = one_line(redact(str(value)), 1000)
    return event
