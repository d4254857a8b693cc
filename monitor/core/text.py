"""Making an agent's text safe to show."""

import re

# Control characters, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str, limit: int = 200) -> str:
    """At most `limit` characters that cannot move a terminal's cursor or forge a line."""
    text = _UNPRINTABLE.sub("\ufffd", " ".join(text[: 8 * limit].split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"
