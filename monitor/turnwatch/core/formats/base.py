"""Defines what the module of each transcript format provides."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from msgspec import Struct

from turnwatch.core.events import Event

Record = dict[str, Any]

ProcessLink = Literal[
    "pid-file",  # Claude Code's sessions/<pid>.json names the session
    "lock-file",  # inuse.<pid>.lock lies beside the transcript
    "cwd",  # one of `Format.programs` works in the session's folder
    "prompt",  # an OpenCode that has the store open was started with the session's prompt
    # The process holds the transcript open for writing. This is tried for every format.
    "open-file",
]


class RecordReader(Protocol):
    """Turns the records of one transcript into events, in order, each record once.

    It may raise on a record of the wrong shape: the decoder counts that record as skipped.
    """

    def read(self, record: Record, line: int) -> Iterable[Event]: ...


@runtime_checkable
class Gatherer(Protocol):
    """Reads a format whose records come in any order, and holds their events until a flush."""

    def flush(self) -> Iterable[Event]:
        """Return the events of the records that were read since the last flush."""


class Format(Struct, frozen=True, kw_only=True):
    name: str
    reader: Callable[[], RecordReader]
    # This says whether one JSON line, or one file of a folder of events, is surely in this format.
    owns_record: Callable[[Record], bool] | None = None
    # This returns the records of a whole JSON document, or None if it is in another format. It
    # leaves out unfinished ones, so that as the agent works on, the list only grows at its end.
    split_document: Callable[[Any], Sequence[Record] | None] | None = None
    # This says whether a record is known to hold no event, and so does not count as unknown.
    is_bookkeeping: Callable[[Record], bool] | None = None
    # This finds a subagent's parent session in the parts of its path, if the records do not name
    # it.
    parent_in_path: Callable[[Sequence[str]], str | None] | None = None
    # The agent usually writes here. Any part may be a $VARIABLE, and the last a pattern with *.
    folders: tuple[str, ...] = ()
    process: ProcessLink = "open-file"
    programs: tuple[str, ...] = ()
    resume: str = ""  # This command resumes a session, with {session} for its id.
    has_results: bool = True
    has_exit_codes: bool = True
    # If set, the reader is a Gatherer, and one line may be a whole document.
    is_unordered: bool = False
