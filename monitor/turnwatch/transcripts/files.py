"""Finds finished transcripts and reads them, within limits that bound the memory of a report."""

import os
import re
import stat
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from msgspec import Struct

from turnwatch.core.errors import TooLargeError, UnreadableError
from turnwatch.core.events import Event, Origin, Prompt, Skipped
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.decoder import Decoder
from turnwatch.core.formats.detector import NotATranscriptError
from turnwatch.core.formats.parsing import Transcoder
from turnwatch.core.formats.readers import opencode
from turnwatch.core.formats.registry import named
from turnwatch.transcripts import layout, opencode_store
from turnwatch.transcripts.opencode_log import read_session
from turnwatch.transcripts.opencode_store import is_session, is_store
from turnwatch.transcripts.sources import EventFolder
from turnwatch.transcripts.unpacking import DAMAGE, SUFFIXES, unpacked

MAX_EVENTS = 1_000_000  # This is about 200,000 turns.
MAX_RUNS = 20_000  # Each prompt, subagent and trace counts as one.
MAX_CLAIMS = 100_000
MAX_LINES = 5_000_000
MAX_UNKNOWN_LINES = 100_000  # This many unknown lines in a row end the reading.
BYTES_PER_EVENT = 200  # A file may exceed MAX_EVENTS if it has this many bytes for each event.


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
    """Return each named file once, and the transcripts in the named folders.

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
    """Open a transcript, or raise UnreadableError if it is in no known format.

    A later fault becomes a Skipped event.

    The events raise TooLargeError once the transcript passes a limit.
    """
    wanted, path = named(format), Path(path)
    try:
        if is_session(path):
            return FinishedTranscript(opencode.STORE, _within_limits(read_session(path)))
        if is_store(path):
            count = len(opencode_store.marks(path))
            raise UnreadableError(f"it is a store of {count} sessions: name one as {path}/ID")
        if str(path) != _STDIN and path.is_dir():
            return _read_folder(path, wanted)
        return _read_stream(_chunks(path), Decoder(wanted, path.absolute().parts), _size(path))
    except (OSError, *DAMAGE) as error:
        raise UnreadableError(_cause(error)) from None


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
        # It may be a transcript in a format that we do not know yet.
        return by_line and bool(_SPEECH.search(head))
    except UnreadableError:
        return by_line or (".log" not in suffixes and (hinted or b"\0" in head[:4]))
    except (OSError, *DAMAGE, MemoryError):
        pass  # Reading it will name the cause.
    return True


def _within_limits(events: Iterable[Event], size: int = 0) -> Iterator[Event]:
    most = max(MAX_EVENTS, size // BYTES_PER_EVENT)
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


def _check_lines(decoder: Decoder) -> None:
    if decoder.lines > MAX_LINES:
        raise TooLargeError(f"it has over {MAX_LINES:,} lines")
    if decoder.unknown_records > MAX_UNKNOWN_LINES:
        raise TooLargeError(f"over {MAX_UNKNOWN_LINES:,} lines in a row are no known record")


def _transcripts_in(file: Path, skip: Callable[[Path], bool] | None) -> list[Path]:
    """Return a store's sessions, or else the file itself, so that reading it names any fault."""
    if is_store(file):
        with suppress(OSError):
            sessions = map(Path, opencode_store.marks(file))
            return [each for each in sessions if not (skip and skip(each))]
    return [file]


def _size(path: Path) -> int:
    """Estimate the size of the file's content once it is decompressed."""
    return (
        0 if str(path) == _STDIN else path.stat().st_size * (10 if path.suffix in SUFFIXES else 1)
    )


def _read_stream(
    chunks: Generator[bytes, None, None], decoder: Decoder, size: int
) -> FinishedTranscript:
    events = _within_limits(_decode(chunks, decoder), size)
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
                _check_lines(decoder)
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
    return FinishedTranscript(folder.format, _within_limits(events))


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
