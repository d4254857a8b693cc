"""Unpacks gzip and Zstandard data. It needs no seeking, and gives all that comes before damage."""

import sys
import zlib
from collections.abc import Iterable, Iterator

from monitor.tail import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["DAMAGE", "SUFFIXES", "unpacked", "zstd"]

SUFFIXES = (".gz", ".zst")
DAMAGE = (EOFError, zlib.error, zstd.ZstdError)
_PIECE = 256 * 1024


def unpacked(first: bytes, rest: Iterable[bytes]) -> Iterator[bytes]:
    """Gives a file's text, whether or not its first bytes show that it is compressed."""
    packed = size = 0

    def chunks() -> Iterator[bytes]:
        nonlocal packed
        packed = len(first)
        yield first
        for chunk in rest:
            packed += len(chunk)
            yield chunk

    unpack = next((how for magic, how in _BY_MAGIC.items() if first.startswith(magic)), iter)
    for piece in unpack(chunks()):
        yield piece
        size += len(piece)
        limits.check_inflation(packed, size)


def _gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    member = zlib.decompressobj(wbits=31)
    for data in chunks:
        while data:
            if member.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                member = zlib.decompressobj(wbits=31)
            yield member.decompress(data, _PIECE)
            data = member.unused_data if member.eof else member.unconsumed_tail
    yield member.flush()
    if not member.eof:
        raise EOFError


def _zstandard(chunks: Iterable[bytes]) -> Iterator[bytes]:
    frame = zstd.ZstdDecompressor()
    for data in chunks:
        while data or not (frame.eof or frame.needs_input):
            if frame.eof:
                frame = zstd.ZstdDecompressor()
            yield frame.decompress(data, _PIECE)
            data = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise EOFError


_BY_MAGIC = {b"\x1f\x8b": _gzip, b"\x28\xb5\x2f\xfd": _zstandard}
