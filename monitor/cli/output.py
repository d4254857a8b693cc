"""Results go to standard output; everything else goes to standard error."""

import sys

import msgspec

from monitor.text import one_line


def print_json(value: object) -> None:
    try:
        line = msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        import json

        line = json.dumps(msgspec.to_builtins(value, enc_hook=str)).encode()
    sys.stdout.buffer.write(line + b"\n")


def warn(message: str) -> None:
    print("turnwatch:", one_line(message, 2000), file=sys.stderr)
