"""Simulates a sidecar by its messages alone, and a collector by its database alone."""

import contextlib
from datetime import UTC, datetime

import msgspec

from turnwatch.core.account.prices import Tariff, Tokens
from turnwatch.core.account.responses import Holder, Response
from turnwatch.core.events import LOCAL
from turnwatch.core.fleet import VERSION, GrantRequest, LookNews, PolicyInUse, RunNews, Sync
from turnwatch.core.signals.reading import Reading
from turnwatch.fleet.database import FleetDatabase
from turnwatch.fleet.ingest import ingest
from turnwatch.fleet.migrations import migrate
from turnwatch.ledger import entries
from turnwatch.store.runs import encode_state

POLICY = PolicyInUse(name="default")


class Chain:
    def __init__(self):
        self.lines = []

    def add(self, kind="command", signer=None, **members):
        seq = len(self.lines) + 1
        head = {"v": 1, "seq": seq, "kind": kind, "time": "2026-01-01T00:00:00.000Z"}
        members = head | {"prev": self.hash(seq - 1) or entries.NO_HASH} | members
        body = entries.body_of(members | ({"public_key": signer.public_key} if signer else {}))
        if signer:
            body = entries.with_signature(body, signer.sign(entries.message(body)))
        self.lines.append(entries.with_hash(body).decode())
        return self

    def hash(self, seq):
        return self.lines[seq - 1][-66:-2] if 0 < seq <= len(self.lines) else None

    def after(self, seq=0):
        """Returns the members of a Sync that sends the entries after this number."""
        return {"after": seq, "after_hash": self.hash(seq), "entries": self.lines[seq:]}


def news(state, revision=1):
    return RunNews(revision, msgspec.Raw(encode_state(state)))


def look(run, number, score=0.1):
    return LookNews(run, number, score, msgspec.Raw(msgspec.json.encode(Reading(turn=number))))


def a_response(id, *, cost=1.0, time=None, **holder):
    """Makes a turn of 1,000 tokens, whose model has no price but the agent's own figure."""
    holder = Holder(**{"run": "a1", "session": "s", "format": "claude-code"} | holder)
    when = datetime.now(UTC).timestamp() if time is None else time
    return Response(id, when, holder, Tariff("home-made"), Tokens(900, output=100), cost, 1)


def sent(responses):
    return [msgspec.Raw(msgspec.json.encode(each)) for each in responses]


def with_turns(*states, revision=1):
    """Returns the members of a Sync that sends these runs, with a dollar for each turn."""
    turns = [
        a_response(f"{LOCAL}{each.run.id} {n}", run=each.run.id, session=each.session)
        for each in states
        for n in range(each.run.turns)
    ]
    return {"runs": [news(each, revision) for each in states], "responses": sent(turns)}


def a_sync(**members):
    return Sync(**{"version": VERSION, "policies": [POLICY]} | members)


def a_request(**members):
    usual = {"policy": POLICY, "kills_per_hour": 2, "pool": "processes", "run": "a1", "episode": 1}
    return GrantRequest(version=VERSION, **usual | members)


def headers(sidecar, token="the-token-of-the-sidecars"):
    return {"authorization": f"Bearer {token}", "turnwatch-sidecar": sidecar.ljust(32, ".")}


class Stored(FleetDatabase):
    @classmethod
    def at(cls, url):
        migrate(database := cls(url))
        return contextlib.closing(database)

    def do(self, work, *arguments):
        with self.writing() as connection:
            return work(connection, *arguments)

    def sync(self, sidecar="one", **members):
        return self.do(ingest, {sidecar: a_sync(**members)})[sidecar]

    def rows(self, table):
        return self.do(lambda db: db.execute(table.select().order_by(*table.primary_key)).all())

    def execute(self, statement):
        self.do(lambda db: db.execute(statement).close())
