"""How much of one finished transcript is read. Reports keep something of every event and run."""

from collections.abc import Iterable, Iterator

from monitor.core.errors import TooLargeError
from monitor.core.events import Event, Prompt
from monitor.core.formats.decoder import Decoder
from monitor.core.formats.detector import MAX_DOCUMENT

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
