"""Sends the collector all that it has not confirmed yet, without the text that must stay here."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from turnwatch.alerts.notices import identity
from turnwatch.clock import Clock
from turnwatch.core import fleet
from turnwatch.core.account.caps import FleetSpending
from turnwatch.core.fleet import MAX_ITEMS, LookNews, RunNews, SealedEntry
from turnwatch.core.text import one_line
from turnwatch.ledger import entries
from turnwatch.ledger.anchors import hash_before, latest_anchor, pruned_through
from turnwatch.runs.policies import Policies
from turnwatch.store.database import Database
from turnwatch.store.journal import Journal
from turnwatch.store.store import Store
from turnwatch.store.unreported import Marks
from turnwatch.uplink.client import Client
from turnwatch.uplink.sharing import entry_without_text, state_without_text

TIMEOUT_SECONDS = 10

MAX_BYTES = 2**20  # A report holds about this much of each kind of item.
DAMAGED = "{}"  # This stands in for a line that fails its hash, and fails it too.

T = TypeVar("T")


class News(NamedTuple):
    members: dict[str, Any]  # These are fields of a `fleet.Sync`.
    marks: Marks  # The marks move here once the report is confirmed.
    is_all: bool


class Reporter:
    def __init__(
        self, client: Client, database: Database, journal: Journal, policies: Policies, clock: Clock
    ) -> None:
        self.is_behind = True
        self._client = client
        self._clock = clock
        self._database = database
        self._journal = journal
        self._policies = policies
        self._marks: Marks | None = None  # They are unknown until the collector first answers.
        self._ledger_is_refused = False
        self._hourly_dollars: dict[int, float] | None = None  # The state folder has these.

    async def report(self, standing: fleet.Sync) -> fleet.Synced:
        """Add the news to `standing` and send it, or raise NoAnswerError."""
        await self._journal.catch_up()
        marks, news = await self._database.read(self._gather)
        asked_at, name = self._clock.now(), self._client.name
        sync = replace(
            standing,
            identity={key: one_line(value, 1000) for key, value in identity().items()},
            policies=self._policies.in_use(),
            **news.members,
        )
        reply = await self._client.ask(fleet.SYNC_PATH, sync, fleet.Synced, TIMEOUT_SECONDS)
        reached = news.marks._replace(entry=reply.ledger_seq)
        if sync.responses or reply.hourly_dollars != self._hourly_dollars:
            self._hourly_dollars = reply.hourly_dollars
            spending = FleetSpending(asked_at, reply.hourly_dollars)
            self._journal.write(lambda store: store.unreported.note_spending(name, spending))
        # A collector takes no entry of a later format, however often it is sent.
        self.is_behind = self._marks is None or (not news.is_all and reached != marks)
        if reply.ledger_seq < marks.entry:  # Its database was restored, or is a new one.
            reached, self.is_behind = Marks(reply.ledger_seq), True
        self._marks, self._ledger_is_refused = reached, reply.ledger_fault is not None
        if reached != marks:
            self._journal.write(lambda store: store.unreported.confirm(name, reached))
        return reply

    def _gather(self, store: Store) -> tuple[Marks, News]:
        marks = self._marks or store.unreported.marks(self._client.name)
        with store.snapshot():  # Otherwise pruning could look like a cut.
            return marks, gather(
                store,
                marks,
                with_entries=self._marks is not None and not self._ledger_is_refused,
                sharing={each.name for each in self._policies.current if each.privacy.share_text},
            )


def gather(store: Store, marks: Marks, *, with_entries: bool, sharing: Container[str]) -> News:
    """Gather what follows `marks`. `sharing` names the policies with `privacy.share_text`."""
    ledger, unreported = store.ledger, store.unreported
    after = max(marks.entry, pruned_through(store))
    lines = list(islice(ledger.lines(after=after), MAX_ITEMS)) if with_entries else []
    runs, looks = unreported.runs(marks.run, MAX_ITEMS), unreported.looks(marks.look, MAX_ITEMS)

    def may_quote(run: str) -> bool:
        return bool(sharing) and _shares_text(store, run, sharing)

    sent_lines = list(_within_limit(_entry(line, may_quote) for line in lines))
    sent_runs = list(_within_limit(RunNews(n, _state(state, may_quote)) for n, state, _ in runs))
    sent_looks = list(_within_limit(LookNews(*row[1:4], msgspec.Raw(row[4])) for row in looks))
    responses = unreported.responses(marks.response, MAX_ITEMS)
    sent_responses = list(_within_limit(msgspec.Raw(data) for _, data in responses))
    members: dict[str, Any] = {
        "entries": sent_lines,
        "runs": sent_runs,
        "looks": sent_looks,
        "responses": sent_responses,
    }
    if with_entries:
        members |= _place(store, after)
    reached = Marks(
        after + len(sent_lines),
        runs[len(sent_runs) - 1][0] if runs else marks.run,
        looks[len(sent_looks) - 1][0] if looks else marks.look,
        responses[len(sent_responses) - 1][0] if responses else marks.response,
    )
    pairs = (
        (sent_lines, lines),
        (sent_runs, runs),
        (sent_looks, looks),
        (sent_responses, responses),
    )
    return News(members, reached, all(len(sent) == len(found) < MAX_ITEMS for sent, found in pairs))


def _place(store: Store, after: int) -> dict[str, Any]:
    """Describe where the entries that are sent join the chain."""
    if after and after == pruned_through(store):
        hash = hash_before(store.ledger.line(after + 1) or b"")
        return {
            "after": after,
            "after_hash": hash,
            "anchor": (latest_anchor(store) or b"").decode(),
        }
    last = store.ledger.line(after) or b""
    is_sound = entries.matches_its_hash(last)
    return {"after": after, "after_hash": entries.stated_hash(last) if is_sound else None}


def _within_limit(items: Iterable[T]) -> Iterator[T]:
    size = 0
    for item in items:
        yield item
        if (size := size + len(msgspec.json.encode(item))) > MAX_BYTES:
            return


def _shares_text(store: Store, run: str, sharing: Container[str]) -> bool:
    """Tell whether every sidecar's policy for this run shared text, and still does."""
    states = [state for owner in ("run", "watch") if (state := store.runs.get(run, owner))]
    return bool(states) and all(s.terms.share_text and s.run.policy in sharing for s in states)


def _entry(line: bytes, may_quote: Callable[[str], bool]) -> str | SealedEntry:
    if not entries.matches_its_hash(line):
        return DAMAGED
    whole = entries.decode(line)
    members = entry_without_text(whole)
    if members != whole and may_quote(whole.get("run", "")):
        members = whole
    if len(line) > MAX_BYTES:
        members = members | {"command": "(too long to send)"}
    if members == whole:
        return line.decode()
    links = {name: members.pop(name) for name in ("seq", "prev", "hash")}
    return SealedEntry(**links, members=members)


def _state(stored: bytes, may_quote: Callable[[str], bool]) -> msgspec.Raw:
    run = msgspec.json.decode(stored)["id"]
    return msgspec.Raw(stored if may_quote(run) else state_without_text(stored))
