"""Drops the start of the chain, after verifying it and signing an anchor for it."""

import math
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from turnwatch.core.records import Anchor, HeadSigned
from turnwatch.ledger import entries
from turnwatch.ledger.anchors import allowed_by, anchor, latest_anchor, short_commit, with_commits
from turnwatch.ledger.checkpoints import saved_checkpoint
from turnwatch.ledger.entries import Entry
from turnwatch.ledger.notary import Notary
from turnwatch.store.store import Store

READ_A_STEP = 500
DROPPED_A_STEP = 200


class Cut:
    """Prunes the ledger once, in steps. Each step returns whether it must be called again.

    It ends at a checkpoint, whose signature shows that no evidence of tampering goes with it.
    Every step raises TamperedError once the chain is known to be broken.
    """

    def __init__(
        self, notary: Notary, before: float, confirmed: int, now: float = math.inf
    ) -> None:
        self._notary = notary
        self._before = before
        self._confirmed = confirmed  # this entry stays: a collector asks for its hash
        self._now = now
        self._walk = notary.new_walk()
        self._latest: Entry = {}  # the latest by time, since a clock may be set back
        self._commits: tuple[str, ...] = ()
        self.anchor: Anchor | None = None  # it covers the entries that may be dropped

    def find_end(self, store: Store) -> bool:
        kept = saved_checkpoint(store.folder)
        end = min(self._confirmed, kept.seq if kept else 0)
        read = self._notary.reread(store, self._walk, READ_A_STEP)
        runs = {entry["run"] for entry in read if entry.get("run")}
        at_work = {run for run in runs if store.runs.listing.is_at_work(run, self._now)}
        for entry in read:
            time = time_of(entry)
            if entry["seq"] >= end or self._before <= time <= self._now:
                return False
            if entry.get("run") in at_work:
                return False
            if "proof" in entry:
                self._commits = with_commits(self._commits, [short_commit(entry.get("commit"))])
            if time > self._now:  # the clock was ahead: it goes with the older ones that follow it
                continue
            self._latest = max(entry, self._latest, key=time_of)
            if entry.get("kind") == HeadSigned.kind:
                self.anchor = anchor(entry["seq"], self._latest["time"], self._commits)
        return len(read) == READ_A_STEP

    def sign_anchor(self, store: Store) -> None:
        assert self.anchor
        line = latest_anchor(store) or b""
        allowed = allowed_by(line, self._walk.public_key)
        if allowed < self.anchor.through:
            earlier = _decoded(line).get("commits", ()) if allowed else ()
            commits = with_commits(earlier, self.anchor.commits)
            self._notary.sign(store, replace(self.anchor, commits=commits))

    def drop_some(self, store: Store) -> bool:
        assert self.anchor
        ledger = store.ledger
        through = min(ledger.first() + DROPPED_A_STEP - 1, self.anchor.through)
        keys: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
        for line in ledger.lines(after=0, until=through):
            entry = _decoded(line)
            if "key" in entry and entry.get("kind") != "anchor":
                keys[entry.get("run"), entry.get("path")].append(entry["key"])
            elif entry.get("run"):
                keys.setdefault((entry["run"], entry.get("path")), [])
        store.pruned.note(time_of({"time": self.anchor.until}))
        for (run, path), own in keys.items():
            store.pruned.add_keys(run, path, own)
        ledger.drop_through(through)
        return through < self.anchor.through


def times_of_entries(store: Store, parts: int) -> list[float]:
    """Return the times that divide the ledger into this many equal parts."""
    ledger = store.ledger
    first, last = ledger.first(), ledger.head()[0]
    places = (first + (last - first) * part // parts for part in range(1, parts + 1))
    return [time_of(_decoded(ledger.line(seq) or b"")) for seq in places]


def time_of(entry: Entry) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(str(entry.get("time"))).timestamp()
    return 0.0


def _decoded(line: bytes) -> Entry:
    with suppress(ValueError):
        return entries.decode(line)
    return {}
