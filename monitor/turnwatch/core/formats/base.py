"""What a format module provides."""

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
    "open-file",  # nothing but holding the transcript open for writing, which is always tried
]


class RecordReader(Protocol):
    """Turns the records of one transcript into events, in order, each record once.

    It may raise on a record of the wrong shape: the decoder counts that record as skipped.
    """

    def read(self, record: Record, line: int) -> Iterable[Event]: ...


@runtime_checkable
class Gatherer(Protocol):
    """The reader of a format whose records come in any order, and give their events together."""

    def flush(self) -> Iterable[Event]:
        """The events of the records read since the last flush."""


class Format(Struct, frozen=True, kw_only=True):
    name: str
    reader: Callable[[], RecordReader]
    # Whether one JSON line, or one file of a folder of events, is surely in this format.
    owns_record: Callable[[Record], bool] | None = None
    # The records of a whole JSON document, or None if it is in another format. They are only the
    # settled ones: as the agent works on, the earlier list stays a prefix of the later.
    split_document: Callable[[Any], Sequence[Record] | None] | None = None
    # Whether a record that gave no event is known to hold none, and so is no sign of blindness.
    is_bookkeeping: Callable[[Record], bool] | None = None
    # The session that started a subagent, from the parts of its file's path, if only they tell.
    parent_in_path: Callable[[Sequence[str]], str | None] | None = None
    # Where the agent usually writes. Any part may be a $VARIABLE, and the last a pattern with *.
    folders: tuple[str, ...] = ()
    process: ProcessLink = "open-file"
    programs: tuple[str, ...] = ()
    resume: str = ""  # the command that resumes a session, with {session} for its id
    has_results: bool = True
    has_exit_codes: bool = True
    is_unordered: bool = False  # its reader is a Gatherer, and one line may be a whole document
