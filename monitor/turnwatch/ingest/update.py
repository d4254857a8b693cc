"""Defines what a thread that reads a transcript hands to the event loop."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.account.responses import Response
from turnwatch.core.findings import Look
from turnwatch.core.lifecycle.inputs import Input
from turnwatch.core.records import AboutRun
from turnwatch.core.run import Run
from turnwatch.ledger.appending import Redacted
from turnwatch.runs.registry import RunIdentity
from turnwatch.store.cursors import Cursor, SealedSnapshot

PORTION = 500  # An update carries at most so many items of news.


class RunFound(Struct, frozen=True):
    identity: RunIdentity
    run: Run


class ForRun(Struct, frozen=True):
    run: str
    input: Input


class ForLedger(Struct, frozen=True):
    record: AboutRun
    entry: Redacted


class Update(Struct, kw_only=True):
    """Holds what one read found, and how the transcript stands after it."""

    news: list[RunFound | ForRun | ForLedger | Look | Cursor | SealedSnapshot] = []
    skipped: int = 0
    faults: int = 0  # These are the sidecar's own errors.
    responses: dict[str, Response] = {}  # by id
    own: dict[str, Response | None] = {}  # `run`'s child made these. None withdraws one.

    began: float = 0.0  # by the monotonic clock
    position: Cursor = Cursor()
    more: bool = False
    gone: bool = False
    rewritten: bool = False  # The file may have been edited while nobody was reading it.
    unsaved: bool = False  # A snapshot is worth taking when the transcript is evicted.
    awaits_result: bool = False  # A command has started and has no result yet.
    backlog: int = 0
    format: str | None = None
    unreadable: str | None = None  # This says why no format was recognised.
    unknown_records: int = 0  # So many came in a row.


def in_portions(update: Update) -> Iterator[Update]:
    """Split a large update, so that other runs need not wait behind thousands of calls."""
    news = update.news
    last = (max(1, len(news)) - 1) // PORTION * PORTION
    for start in range(0, last, PORTION):
        yield Update(news=news[start : start + PORTION], more=True, format=update.format)
    yield replace(update, news=news[last:])
