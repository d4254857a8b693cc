"""Finding and reading finished transcripts. Unpacks gzip and Zstandard data. It needs no seeking, and gives all that comes before damage. How much of one finished transcript is read. Reports keep something of every event and run."""

import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from msgspec import Struct

from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Event, Origin, Prompt, Skipped
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.decoder import Decoder
from turnwatch.core.formats.detector import MAX_DOCUMENT, NotATranscriptError
from turnwatch.core.formats.parsing import Transcoder
from turnwatch.core.formats.readers import opencode
from turnwatch.core.formats.registry import named
from turnwatch.transcripts import layout, opencode_store
from turnwatch.transcripts.opencode_log import read_session
from turnwatch.transcripts.opencode_store import is_session, is_store
from turnwatch.transcripts.sources import EventFolder

MAX_EVENTS = 1_000_000  # about 200,000 turns
MAX_RUNS = 20_000  # prompts, subagents and traces
MAX_CLAIMS = 100_000
MAX_LINES = 5_000_000
MAX_STRANGE_LINES = 100_000  # in a row
MAX_INFLATION = 200  # most transcripts shrink to a tenth or so, but a loop's to a hundredth
BYTES_AN_EVENT = 200  # a file may hold more events than MAX_EVENTS, if it is larger by this much


def limited(events: Iterable[Event], size: int = 0) -> Iterator[Event]:
    most = max(MAX_EVENTS, size // BYTES_AN_EVENT)
    prompts, speakers = 0, set[tuple[str, str]]()
    for count, event in enumerate(events):
        prompts += type(event) is Prompt
        if event.at.agent or event.at.lane:
            speakers.add((event.at.lane, event.at.agent))
        if count >= most:
            raise TooLargeError(f"it holds over {most:,} events")
        if prompts + len(speakers) > MAX_RUNS:
            raise TooLargeError(f"it holds over {MAX_RUNS:,} runs")
        yield event


def check_claims(count: int) -> None:
    if count > MAX_CLAIMS:
        raise TooLargeError(f"it holds over {MAX_CLAIMS:,} claims")


def check_lines(decoder: Decoder) -> None:
    if decoder.lines > MAX_LINES:
        raise TooLargeError(f"it has over {MAX_LINES:,} lines")
    if decoder.unknown_records > MAX_STRANGE_LINES:
        raise TooLargeError(f"over {MAX_STRANGE_LINES:,} lines in a row are no known record")


def check_inflation(packed: int, unpacked: int) -> None:
    if unpacked > max(MAX_DOCUMENT, MAX_INFLATION * packed):
        size = f"{MAX_DOCUMENT // 2**20} MB, and over {MAX_INFLATION} times its size"
        raise TooLargeError(f"its compressed data unpacks to over {size}")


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
        check_inflation(packed, size)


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


_CHUNK = 256 * 1024
_STDIN = "-"
_SPEECH = re.compile(rb'"(?:role|type)"\s*:\s*"assistant"')


class FinishedTranscript(Struct, frozen=True):
    format: Format
    events: Iterator[Event]


def find(
    paths: Iterable[Path | str],
    skip: Callable[[Path], bool] | None = None,
    recognises: Callable[[Path, os.stat_result], bool] | None = None,
) -> list[Path]:
    """Named files as they are, each once, and what in named folders is or was a transcript.

    A file in a folder for which `skip` holds is not even opened. `recognises` takes the place of
    `would_be_transcript`.
    """
    recognises = recognises or would_be_transcript
    found: dict[str, Path] = {}
    seen: set[tuple[int, int]] = set()
    for path in map(Path, paths):
        if str(path) == _STDIN or not os.path.isdir(path):
            for each in _transcripts_in(path, skip):
                found.setdefault(os.path.realpath(each), each)
            continue
        entries = layout.walk(str(path), _is_candidate, seen)
        for name, status in sorted(entries, key=lambda entry: entry[0].split(os.sep)):
            if is_store(name):
                for each in _transcripts_in(Path(name), skip):
                    found.setdefault(os.path.realpath(each), each)
            elif skip and skip(Path(name)):
                continue
            elif isinstance(status, OSError) or recognises(Path(name), status):
                found.setdefault(os.path.realpath(name), Path(name))
    return list(found.values())


def read(path: Path | str, format: str | None = None) -> FinishedTranscript:
    """Raises UnreadableError unless the format shows. A later fault is a Skipped event.

    The events raise TooLargeError once the transcript passes a limit.
    """
    wanted, path = named(format), Path(path)
    try:
        if is_session(path):
            return FinishedTranscript(opencode.STORE, limited(read_session(path)))
        if is_store(path):
            count = len(opencode_store.marks(path))
            raise UnreadableError(f"it is a store of {count} sessions: name one as {path}/ID")
        if str(path) != _STDIN and path.is_dir():
            return _read_folder(path, wanted)
        return _read_stream(_chunks(path), Decoder(wanted, path.absolute().parts), _size(path))
    except (OSError, *DAMAGE) as error:
        raise UnreadableError(_cause(error)) from None


def _transcripts_in(file: Path, skip: Callable[[Path], bool] | None) -> list[Path]:
    """A store that cannot be read stands for itself, so that reading it gives the cause."""
    if is_store(file):
        with suppress(OSError):
            sessions = map(Path, opencode_store.marks(file))
            return [each for each in sessions if not (skip and skip(each))]
    return [file]


def _size(path: Path) -> int:
    """About how much text it holds."""
    return (
        0 if str(path) == _STDIN else path.stat().st_size * (10 if path.suffix in SUFFIXES else 1)
    )


def _read_stream(
    chunks: Generator[bytes, None, None], decoder: Decoder, size: int
) -> FinishedTranscript:
    events = limited(_decode(chunks, decoder), size)
    head: list[Event] = []
    for event in events:
        head.append(event)
        if not isinstance(event, Skipped) or len(head) > 10_000:
            break
    else:
        if head and isinstance(first := head[0], Skipped):
            cause = f"line {first.at.line}: {first.reason}"
            raise UnreadableError(f"none of its records could be read ({cause})")
    assert decoder.format
    return FinishedTranscript(decoder.format, chain(head, events))


def _decode(chunks: Generator[bytes, None, None], decoder: Decoder) -> Iterator[Event]:
    with closing(chunks):
        try:
            for chunk in chunks:
                yield from decoder.feed(chunk)
                check_lines(decoder)
        except (OSError, *DAMAGE) as error:
            if not decoder.format:
                raise
            yield from decoder.finish()
            yield Skipped(Origin(decoder.lines), f"the rest is lost: {_cause(error)}")
        else:
            yield from decoder.finish()


def _read_folder(path: Path, wanted: Format | None) -> FinishedTranscript:
    folder = EventFolder(path, wanted)
    events = folder.read_files(layout.event_files(path), sys.maxsize, final=True)
    if not folder.format:
        raise UnreadableError("it is a folder, and holds no events of a known format")
    return FinishedTranscript(folder.format, limited(events))


def _chunks(path: Path) -> Generator[bytes, None, None]:
    with ExitStack() as stack:
        stream = sys.stdin.buffer if str(path) == _STDIN else stack.enter_context(path.open("rb"))
        chunks = iter(lambda: stream.read(_CHUNK), b"")
        yield from unpacked(next(chunks, b""), chunks)


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError):
        text = error.strerror or str(error)
        return text[:1].lower() + text[1:]
    return "its compressed data is " + ("cut short" if isinstance(error, EOFError) else "damaged")


def _is_candidate(name: str) -> bool:
    if name.startswith("._"):  # macOS puts these beside files on other file systems
        return False
    return layout.has_transcript_suffix(re.sub(r"(?i)(\.\d+)?(\.gz|\.zst)?\Z", "", name))


def would_be_transcript(path: Path, status: os.stat_result) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if stat.S_ISDIR(status.st_mode) or ".traj" in suffixes:
        return True
    head = b""
    try:
        with closing(_chunks(path)) as chunks:
            first = next(chunks, b"")
            head = Transcoder().feed(first, final=True)
            hinted = bool(layout.HINT.search(head))
            by_line = bool(suffixes & {".jsonl", ".ndjson"})
            if not head.strip() and len(first) == status.st_size:
                return False
            if not (by_line or layout.could_be_transcript(head)):
                return False
            decoder = Decoder()
            for chunk in chain([first], chunks):
                for start in range(0, len(chunk), 4096):  # a line or two is usually enough
                    decoder.feed(chunk[start : start + 4096])
                    if decoder.format:
                        return True
            decoder.finish()
    except NotATranscriptError:
        return by_line and bool(_SPEECH.search(head))  # a format that we do not know yet
    except UnreadableError:
        return by_line or (".log" not in suffixes and (hinted or b"\0" in head[:4]))
    except (OSError, *DAMAGE, MemoryError):
        pass  # reading it will name the cause
    return True
