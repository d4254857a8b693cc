"""How many of a scanner's example secrets are masked, and how many everyday commands.

kingfisher rules list --format json > rules.json
python -m bench.secrets rules.json [TRANSCRIPT...]
"""

import hashlib
import json
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from turnwatch.core.errors import UnreadableError
from turnwatch.core.events import Call
from turnwatch.core.redact import redact
from turnwatch.transcripts.files import read

PIECE = 10  # a secret is gone when no stretch of it that is this long is left
HALVES = ("studied", "held out")
# Classes of characters that Python's patterns lack.
CLASSES = {"alnum": "A-Za-z0-9", "alpha": "A-Za-z", "digit": "0-9", "xdigit": "0-9A-Fa-f"}
CLASSES |= {"upper": "A-Z", "lower": "a-z", "blank": r" \t", "space": r"\s"}


def examples(rules: Path) -> Iterator[tuple[str, str, str]]:
    """The half, the text and the secret in it. All of one vendor's rules are in one half."""
    warnings.simplefilter("ignore")  # the patterns are written for another engine
    for rule in json.loads(rules.read_text()):
        if not rule["visible"]:  # it finds a user's name or a host, for another rule
            continue
        vendor = rule["id"].split(".")[1]
        half = HALVES[hashlib.sha256(vendor.encode()).digest()[0] % 2]
        with suppress(re.error):
            pattern = re.compile(
                re.sub(r"\[:(\w+):\]", lambda name: CLASSES[name[1]], rule["pattern"])
            )
            group = "TOKEN" if "TOKEN" in pattern.groupindex else min(pattern.groups, 1)
            for text in rule["examples"]:
                if (found := pattern.search(text)) and found[group]:
                    yield half, text, found[group]


def is_gone(secret: str, text: str) -> bool:
    starts = range(max(len(secret) - PIECE, 0) + 1)
    return not any(secret[start : start + PIECE] in text for start in starts)


def commands(paths: list[str]) -> Iterator[str]:
    for path in paths:
        with suppress(UnreadableError):
            events = read(Path(path), None).events
            yield from (each.command for each in events if isinstance(each, Call) and each.command)


def main(rules: str, *transcripts: str) -> None:
    known = list(examples(Path(rules)))
    for half in HALVES:
        shown = [(secret, redact(text)) for of, text, secret in known if of == half]
        gone = sum(is_gone(secret, text) for secret, text in shown) / len(shown)
        broken = sum(secret not in text for secret, text in shown) / len(shown)
        print(f"{half}: {len(shown)} secrets, {gone:.1%} gone, {broken:.1%} masked at least partly")
    if ran := set(commands(list(transcripts))):
        started = time.process_time()
        masked = sum(redact(command) != command for command in ran)
        each = (time.process_time() - started) / len(ran) * 1e6
        print(f"{len(ran)} different commands: {masked} with a mask, {each:.0f} µs each")


if __name__ == "__main__":
    main(*sys.argv[1:])
