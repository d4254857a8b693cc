"""Brings the collector up to date, from wherever it last confirmed."""

import time

from msgspec.structs import replace

from monitor.core import fleet
from monitor.core.account.caps import FleetSpending
from monitor.core.text import one_line
from monitor.sidecar.journal import Journal
from monitor.sidecar.notices import identity
from monitor.sidecar.policies import Policies
from monitor.sidecar.uplink.client import Client
from monitor.sidecar.uplink.news import News, gather
from monitor.store.database import Database
from monitor.store.store import Store
from monitor.store.unreported import Marks

TIMEOUT_SECONDS = 10


class Reporter:
    def __init__(
        self, client: Client, database: Database, journal: Journal, policies: Policies
    ) -> None:
        self.is_behind = True
        self._client = client
        self._database = database
        self._journal = journal
        self._policies = policies
        self._marks: Marks | None = None  # until the collector has said where its ledger ends
        self._ledger_is_refused = False
        self._hourly_dollars: dict[int, float] | None = None  # as the state folder has them

    async def report(self, standing: fleet.Sync) -> fleet.Synced:
        """Adds the news to `standing`, and sends it. Raises NoAnswerError."""
        await self._journal.catch_up()
        marks, news = await self._database.read(self._gather)
        asked_at, name = time.time(), self._client.name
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
        if reply.ledger_seq < marks.entry:  # its database was restored, or is a new one
            reached, self.is_behind = Marks(reply.ledger_seq), True
        self._marks, self._ledger_is_refused = reached, reply.ledger_fault is not None
        if reached != marks:
            self._journal.write(lambda store: store.unreported.confirm(name, reached))
        return reply

    def _gather(self, store: Store) -> tuple[Marks, News]:
        marks = self._marks or store.unreported.marks(self._client.name)
        with store.snapshot():  # or pruning could look like a cut
            return marks, gather(
                store,
                marks,
                with_entries=self._marks is not None and not self._ledger_is_refused,
                sharing={each.name for each in self._policies.current if each.privacy.share_text},
            )
