"""Decompresses gzip and Zstandard data without seeking, and yields all that precedes damage."""

import sys
import zlib
from collections.abc import Iterable, Iterator

from turnwatch.core.errors import TooLargeError
from turnwatch.core.formats.detector import MAX_DOCUMENT

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Most transcripts compress to about a tenth of their size, but a loop's to a hundredth.
MAX_INFLATION = 200


SUFFIXES = (".gz", ".zst")
DAMAGE = (EOFError, zlib.error, zstd.ZstdError)
_PIECE = 256 * 1024


def unpacked(first: bytes, rest: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a file's content, decompressed if its first bytes show that it is compressed."""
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
        _check_inflation(packed, size)


def _check_inflation(packed: int, unpacked: int) -> None:
    if unpacked > max(MAX_DOCUMENT, MAX_INFLATION * packed):
        size = f"{MAX_DOCUMENT // 2**20} MB, and over {MAX_INFLATION} times its size"
        raise TooLargeError(f"its compressed data unpacks to over {size}")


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
