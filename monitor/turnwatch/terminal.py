"""One line on a terminal that says how far long work has come. Results go to standard output; everything else goes to standard error. Printing where the locale has no such character."""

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

_HANDLER = "turnwatch"
_PLAIN = dict(zip("▁▂▃▄▅▆▇█‘’“”–—•·×\ufffd", "_.:-=+*#''\"\"--**x?", strict=True)) | {"…": "..."}


def survive_any_locale() -> None:
    codecs.register_error(_HANDLER, _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def prints_unicode() -> bool:
    return codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = "".join(_PLAIN.get(each, each) for each in error.object[error.start : error.end])
    return text.encode("ascii", "backslashreplace").decode(), error.end


_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35}


def print_json(value: object) -> None:
    try:
        line = msgspec.json.encode(value, enc_hook=str) if prints_unicode() else _escaped(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        line = _escaped(value)
    sys.stdout.buffer.write(line + b"\n")


def _escaped(value: object) -> bytes:
    import json

    return json.dumps(_decoded(msgspec.to_builtins(value, enc_hook=str))).encode()


def _decoded(value: object) -> object:
    """In an ASCII locale, Python keeps the UTF-8 of a file's name as lone surrogates."""
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_decoded(item) for item in value]
    if isinstance(value, str):
        with suppress(UnicodeError):
            return value.encode(errors="surrogateescape").decode()
    return value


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


T = TypeVar("T")

_WIPE = "\r\x1b[K"


def with_progress(
    results: Iterable[T],
    total: int,
    template: str = "Read {:,} of {:,} transcripts",
    after: float = 0.3,
) -> Iterator[T]:
    """Work that takes less than `after` seconds shows nothing."""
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


def _show(line: str) -> None:
    print(_WIPE + line, end="", file=sys.stderr, flush=True)
