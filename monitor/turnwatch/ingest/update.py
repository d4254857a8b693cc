"""The open runs of one transcript: who each is to the sidecar, and what it is told of them. What the reading of a transcript hands to the event loop."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.account.responses import Response
from turnwatch.core.findings import Look
from turnwatch.core.lifecycle.inputs import Input
from turnwatch.core.records import AboutRun
from turnwatch.core.run import Run
from turnwatch.ledger.appending import Redacted
from turnwatch.runs.registry import Lineage
from turnwatch.store.cursors import Cursor, SealedSnapshot

PORTION = 500  # pieces of news


class Met(Struct, frozen=True):
    lineage: Lineage
    run: Run


class ForRun(Struct, frozen=True):
    run: str
    input: Input


class ForLedger(Struct, frozen=True):
    record: AboutRun
    entry: Redacted


class Update(Struct, kw_only=True):
    """What one read gave, and how the transcript stands after it."""

    news: list[Met | ForRun | ForLedger | Look | Cursor | SealedSnapshot] = []
    skipped: int = 0
    faults: int = 0  # of our own
    responses: dict[str, Response] = {}  # by id
    own: dict[str, Response | None] = {}  # those of `run`'s child; None takes one back

    began: float = 0.0  # by the monotonic clock
    position: Cursor = Cursor()
    more: bool = False
    gone: bool = False
    rewritten: bool = False  # perhaps: it changed while nobody was reading it
    unsaved: bool = False  # a snapshot is worth taking when it is let go
    awaits_result: bool = False  # of a command
    backlog: int = 0
    format: str | None = None
    unreadable: str | None = None  # why no format shows
    unknown_records: int = 0  # in a row


def in_portions(update: Update) -> Iterator[Update]:
    """One record can hold thousands of calls, which other runs' entries must not wait behind."""
    news = update.news
    last = (max(1, len(news)) - 1) // PORTION * PORTION
    for start in range(0, last, PORTION):
        yield Update(news=news[start : start + PORTION], more=True, format=update.format)
    yield replace(update, news=news[last:])
