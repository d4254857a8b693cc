"""What the start of a transcript says about whose it is."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from monitor.core.errors import UnreadableError
from monitor.core.events import Event, Prompt, Session, Turn
from monitor.core.formats.base import Format
from monitor.tail import compression, files
from monitor.tail.follower import Follower

_MOST_READS = 32


class Header:
    """It is read up to the first turn, in as many calls as that takes to be written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.format: Format | None = None
        self.session: str | None = None
        self.parent: str | None = None
        self.cwd: str | None = None
        self.prompt: str | None = None
        self.has_turn = False
        self.agent = ""  # whose the first turn is, if a subagent's
        self._follower: Follower | None = Follower(path)

    def read_on(self) -> None:
        with suppress(OSError, UnreadableError):
            if self._follower and self.path.suffix in compression.SUFFIXES:  # it is finished
                self._follower, transcript = None, files.read(self.path)
                self.format = transcript.format
                self._take(transcript.events)
            for _ in range(_MOST_READS):
                if self._follower is None or not self._read(self._follower):
                    return

    def _read(self, follower: Follower) -> bool:
        batch = follower.poll()
        self.format = follower.format
        self._take(batch.events)
        return batch.more

    def _take(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Session):
                self.session = self.session or event.id
                self.parent = self.parent or event.parent
                self.cwd = self.cwd or event.cwd
            elif isinstance(event, Prompt):
                self.prompt = event.text.strip()
            elif isinstance(event, Turn):
                self.has_turn, self.agent, self._follower = True, event.at.agent, None
                return
