"""Text that is safe to show, to store, and to use as a key."""

import hashlib
import re

# Control characters, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str, limit: int = 200) -> str:
    """At most `limit` characters that cannot move a terminal's cursor or forge a line."""
    text = _UNPRINTABLE.sub("\ufffd", " ".join(text[: 8 * limit].split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def digest(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def storable(name: object) -> str:
    """A path as text that JSON and SQLite accept, even if it is not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()
