"""Makes text safe to show, to store and to use as a key.

Text that may be shown is cut only here, after redaction, because half a secret can no longer be
recognised.
"""

import hashlib
import re

from turnwatch.core.redact import redact
from turnwatch.core.secret_patterns import REACH

# This matches control characters, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SPACE = re.compile(r"\s")


def one_line(text: str, limit: int = 200) -> str:
    """Return at most `limit` redacted characters that cannot move a cursor or forge a line."""
    text = printable(redacted_start(text, 8 * limit))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", " ".join(text.split()))


def shortened(text: str, limit: int) -> str:
    """Keep the start of a long text, redacted. A text that fits is returned unredacted."""
    return text if len(text) <= limit else redacted_start(text, limit)


def ending(text: str, limit: int) -> str:
    """Keep the end of a long text, redacted. Unlike `shortened`, it reads all of the text."""
    return text if len(text) <= limit else redact(text)[-limit:]


def redacted_start(text: str, length: int) -> str:
    """Return `redact(text)[:length]`, reading no more of a long text than is needed."""
    size = length + 2 * REACH
    while True:
        start = redact(text[:size])
        if size >= len(text) or _SPACE.search(start, length, len(start) - REACH):
            return start[:length]
        size *= 4


def digest(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def storable(name: object) -> str:
    """Return a path as text that JSON and SQLite accept, even if it is not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()
