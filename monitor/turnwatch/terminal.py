"""Prints results to standard output, and warnings and progress to standard error."""

import codecs
import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from turnwatch.core.text import one_line

if TYPE_CHECKING:
    from rich.console import Console

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35}
_ERASE_LINE = "\r\x1b[K"

T = TypeVar("T")


def survive_any_locale() -> None:
    """Make a character that the locale lacks print as an escape, instead of raising."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def prints_unicode() -> bool:
    return codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"


def print_json(value: object) -> None:
    try:
        line = msgspec.json.encode(value, enc_hook=str) if prints_unicode() else _escaped(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        line = _escaped(value)
    sys.stdout.buffer.write(line + b"\n")


def warn(message: str) -> None:
    print("turnwatch:", one_line(message, 2000), file=sys.stderr)


def painted(text: str, colour: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def plain_console(piped_width: int) -> "Console":
    """Returns a console for tables, which reads no markup in an agent's text."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = piped_width
    return console


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pruned_in_words(until: float) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(until))
    return f"what sidecars recorded up to {when} was pruned, and is not counted"


def with_progress(
    results: Iterable[T],
    total: int,
    template: str = "Read {:,} of {:,} transcripts",
    after: float = 0.3,
) -> Iterator[T]:
    """Yield the results, and show their count on a terminal once `after` seconds have passed."""
    if not sys.stderr.isatty():
        yield from results
        return
    due, line = time.monotonic() + after, ""
    try:
        for done, result in enumerate(results, 1):
            if line:
                _show("")  # the caller may print
            yield result
            if time.monotonic() >= due:
                line = template.format(done, total)
                _show(line)
    finally:
        if line:
            _show("")


def _escaped(value: object) -> bytes:
    import json

    return json.dumps(_decoded(msgspec.to_builtins(value, enc_hook=str))).encode()


def _decoded(value: object) -> object:
    """Decode the UTF-8 of file names, which Python keeps as surrogates in an ASCII locale."""
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_decoded(item) for item in value]
    if isinstance(value, str):
        with suppress(UnicodeError):
            return value.encode(errors="surrogateescape").decode()
    return value


def _show(line: str) -> None:
    print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
