"""Decodes bytes into events, which depend neither on how the bytes are cut nor on timing."""

from collections.abc import Sequence

from turnwatch.core.errors import TooLargeError
from turnwatch.core.events import Event, Origin, Skipped
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.damaged import last_object_start, opens_reply
from turnwatch.core.formats.detector import Detector
from turnwatch.core.formats.parsing import Transcoder, parse
from turnwatch.core.formats.translator import Translator

MAX_LINE = 64 * 2**20


class Decoder:
    """Decodes one transcript. JSON Lines give events as they are fed; a document at its end.

    Both methods raise UnreadableError if no format is found, and never after one is.
    """

    def __init__(self, format: Format | None = None, path: Sequence[str] = ()) -> None:
        self._path = path
        self.format: Format | None = None
        self._transcoder = Transcoder()
        self._stage: Detector | LineDecoder = Detector(format)

    @property
    def lines(self) -> int:
        return self._stage.lines if isinstance(self._stage, LineDecoder) else 0

    @property
    def unknown_records(self) -> int:
        return self._stage.unknown_records if isinstance(self._stage, LineDecoder) else 0

    def feed(self, data: bytes) -> list[Event]:
        return self._take(self._transcoder.feed(data))

    def finish(self) -> list[Event]:
        """Return the remaining events. The last line counts even without a newline."""
        events = self._take(self._transcoder.feed(b"", final=True))
        if isinstance(self._stage, Detector) and (document := self._stage.finish()):
            self.format = document.format
            translator = Translator(self.format, self._path)
            return [*document.strays, *translator.translate_all(document.records)]
        events += self._take(b"\n")
        assert isinstance(self._stage, LineDecoder)
        return events + self._stage.translator.flush()

    def _take(self, text: bytes) -> list[Event]:
        if isinstance(detector := self._stage, Detector):
            detector.feed(text)
            if not detector.lines:
                return []
            self.format = detector.lines
            self._stage, text = LineDecoder(detector.lines, self._path), bytes(detector.held)
        assert isinstance(self._stage, LineDecoder)
        return self._stage.feed(text)


class LineDecoder:
    """Decodes UTF-8 JSON Lines of a known format. A line counts once its newline has come."""

    def __init__(self, format: Format, path: Sequence[str] = ()) -> None:
        self.translator = Translator(format, path)
        self.unknown_records = 0  # This counts from the last line that gave an event.
        self.lines = 0
        self._fragments: list[bytes] = []
        # This is the size of the line so far, even if its fragments were dropped.
        self._unfinished = 0

    def feed(self, text: bytes) -> list[Event]:
        events: list[Event] = []
        start = 0
        while (end := text.find(b"\n", start)) >= 0:  # much faster than `split` on long lines
            line, start = text[start:end], end + 1
            self.lines += 1
            size = len(line) + self._unfinished
            if self._unfinished:
                line = b"".join((*self._fragments, line))
                self._fragments, self._unfinished = [], 0
            known = self._read(line, size, events)
            if known:
                self.unknown_records = 0
            elif known is not None and size > 1:
                self.unknown_records += 1
        if rest := text[start:]:
            self._unfinished += len(rest)
            self._fragments.append(rest)
            if self._unfinished > MAX_LINE:
                self._fragments.clear()
        return events

    def _read(self, line: bytes, size: int, events: list[Event]) -> bool | None:
        """Append the line's events and return whether it gave any, or None if it is bookkeeping."""
        if size > MAX_LINE:
            reason = f"longer than {MAX_LINE // 2**20} MB"
            events.append(Skipped(Origin(self.lines), reason, too_large=True))
            return False
        if size < 80 and not line.strip(b" \t\r\x1a\xef\xbb\xbf"):
            return False
        if self.translator.skips(self.lines, events):
            return False
        try:
            record = parse(line)
        except TooLargeError as error:
            events.append(Skipped(Origin(self.lines), str(error), too_large=True))
            return False
        except ValueError as error:
            if recovered := self._recover(line):
                events += [Skipped(Origin(self.lines), "cut short by the next record"), *recovered]
            elif not line.isspace():
                plain = b'":' not in line and not line.startswith((b"{", b"\0"))
                events.append(Skipped(Origin(self.lines), str(error), opens_reply(line), plain))
            return bool(recovered)
        if self.translator.translate(record, self.lines, events):
            return True
        return None if self.translator.is_bookkeeping(record) else False

    def _recover(self, line: bytes) -> list[Event]:
        """Return the events of a whole record that follows a cut-off one on the same line."""
        if not (start := last_object_start(line)):
            return []
        try:
            record = parse(line[start:])
        except ValueError:
            return []
        events: list[Event] = []
        return events if self.translator.translate(record, self.lines, events) else []
