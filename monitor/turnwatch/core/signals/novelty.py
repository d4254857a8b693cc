"""Measures how many lines of a result are new, once times and ids are masked."""

import re
from array import array
from functools import lru_cache
from itertools import repeat
from zlib import crc32

EDGE_CHARS = 4000  # of a long result, only this much at each end is read
MAX_LINES = 200
SLOTS = 8192

_UPPER = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"
# Each mask comes after a cheap sign that it may apply, looked for in the text's shape: the text in
# lower case, with every digit as 0.
_SHAPE = bytes.maketrans(b"123456789" + _UPPER, b"0" * 9 + _UPPER.lower())
_MASKS = {
    b"0000-00-00": rb"-\d\d-\d\d(?<=\d{4}-\d\d-\d\d)",
    b"0:00:00": rb"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?",
    b"0s": rb"\d[\d.m]{0,20}s\b",
    b"0ms": rb"\d[\d.]{0,20}ms\b",
    b"0 ms": rb"\d[\d.]{0,20} ms\b",
    b"0 s": rb"\d[\d.]{0,20} s(?:ec(?:ond)?s?)?\b",
    b"pid": rb"(?i)pid\W{1,3}\d+",
    b"process 0": rb"(?i)process \d+",
    b"0]: ": rb"\[\d+\]: ",  # syslog's pid
    b"retr": rb"(?i)retr(?:y|ies|ying)(?:[ _]count)?\W{1,3}\d+",
    b"attempt": rb"(?i)attempts?\W{1,3}\d+|\d{1,6} attempts",
    b"/tmp": rb"/tmp[\w.]{6,}|/pytest-\d+",
}
_SIGNED = [(sign, re.compile(pattern)) for sign, pattern in _MASKS.items()]
# These match hashes, UUIDs, addresses and Unix times. A plain number is none of them.
_HEX_SHAPE = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)
_ID = re.compile(
    rb"(?<=0x)[0-9a-fA-F]{8,}|(?=\d{0,64}[a-f])(?=[a-f]{0,64}\d)[0-9a-f]{8,}(?:-[0-9a-f]{4,12}){0,4}"
    rb"|\d{8}(?:-[0-9a-f]{4,12}){4}|1[6-9]\d{8}(?:\d{3})?(?:\.\d+)?\b"
)
_HEX_RUN = re.compile(rb"000000000*")
_LINE_NUMBER = b"0123456789 \t:|" + "→".encode()


def excerpt(output: str) -> bytes:
    if len(output) > 2 * EDGE_CHARS:
        # Whole lines where there are any, so that a clock's width does not move the cut.
        head, tail = output[:EDGE_CHARS], output[-EDGE_CHARS:]
        head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
        output = f"{head}\n{tail}"
    return output.encode(errors="replace")


def mask(text: bytes) -> bytes:
    """Hide timestamps, durations, ids, pids and retry counts. Other numbers stay."""
    text = _without_ids(text)
    shape = text.translate(_SHAPE)
    for sign, pattern in _SIGNED:
        if sign in shape:
            text = pattern.sub(b"#", text)
    return text


def _without_ids(text: bytes) -> bytes:
    """Mask ids. The pattern is slow, so it is tried only where eight hex digits begin."""
    kept, end = [], 0
    for run in _HEX_RUN.finditer(text.translate(_HEX_SHAPE)):
        if run.start() >= end and (found := _ID.match(text, run.start())):
            kept.append(text[end : run.start()])
            end = found.end()
    return b"#".join([*kept, text[end:]])


@lru_cache(maxsize=1)  # each result is added to two tables in a row
def _checksums(text: bytes, margin: bytes | None) -> tuple[int, ...]:
    """Return the checksums of the distinct lines that are not blank."""
    lines = text.split(b"\n")
    del lines[MAX_LINES // 2 : -MAX_LINES // 2]
    sums = dict.fromkeys(map(crc32, map(bytes.lstrip, lines, repeat(margin))))
    sums.pop(0, None)
    return tuple(sums)


class SeenLines:
    """Keeps checksums of lines in a fixed table, where a new line may push out an old one."""

    def __init__(self) -> None:
        self._tags = array("H", bytes(2 * SLOTS))

    def add(self, text: bytes, *, numbered: bool) -> tuple[int, int]:
        """Remember the lines. Return how many distinct ones are new, and how many there are.

        An editor's line numbers are dropped: an edit moves every line below it.
        """
        sums = _checksums(text, _LINE_NUMBER if numbered else None)
        tags, new = self._tags, 0
        for checksum in sums:
            slot, tag = checksum % SLOTS, checksum >> 16
            if tags[slot] != tag:
                tags[slot] = tag
                new += 1
        return new, len(sums)
