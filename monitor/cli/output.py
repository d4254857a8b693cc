"""Results go to standard output; everything else goes to standard error."""

import os
import sys

import msgspec

from monitor.core.text import one_line

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35}


def print_json(value: object) -> None:
    try:
        line = msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        import json

        line = json.dumps(msgspec.to_builtins(value, enc_hook=str)).encode()
    sys.stdout.buffer.write(line + b"\n")


def warn(message: str) -> None:
    print("turnwatch:", one_line(message, 2000), file=sys.stderr)


def painted(text: str, colour: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
