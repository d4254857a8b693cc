"""Writes Markdown in which an agent's text makes no links, images, HTML, mentions or cells."""

import re
from collections.abc import Iterable, Sequence

from turnwatch.core.text import one_line

_LIMIT = 2000
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#!$]|^[-+=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]")
# GitHub links these even when they are escaped, so a zero-width space breaks them up.
_AUTOLINK = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=#)(?=\d)", re.IGNORECASE)
_BAR = re.compile(r"(\\*+)(\|?)")


def escape(text: str) -> str:
    """Returns one line of Markdown that renders as `text`."""
    return _AUTOLINK.sub("&#8203;", _MARKUP.sub(r"\\\g<0>", one_line(text, _LIMIT)))


def code(text: str) -> str:
    """Returns one line in a code span that `text` cannot close."""
    text = one_line(text, _LIMIT)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lays out cells that are Markdown already. Pass agents' text through `escape` or `code`."""
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(value: object) -> str:
    # A bar ends the cell even inside a code span, unless an odd run of backslashes precedes it.
    text = " ".join(str(value).splitlines())
    return _BAR.sub(lambda m: m[1] + "\\|" if m[2] and len(m[1]) % 2 == 0 else m[0], text)
