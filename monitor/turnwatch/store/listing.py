"""Keeps a narrow row for each run, so that runs can be searched, ordered and added up.

The rows are derived from the table of runs, and can always be made again from it.
"""

import sqlite3
from typing import Any

from turnwatch.core.account.bill import bill_of
from turnwatch.core.lifecycle.state import State
from turnwatch.core.listing import MARKS, Query, Totals, marks_of
from turnwatch.core.quantities import DAY
from turnwatch.core.redact import redact
from turnwatch.core.text import storable
from turnwatch.store.account import StoredAccount

# Without an owner each run counts once: as `run` saw it, where `watch` saw it too.
_OWNED = """(owner = :owner OR :owner IS NULL AND (
    owner = 'run' OR id NOT IN (SELECT id FROM listed WHERE owner = 'run')))"""
# A run whose responses are all another's is a mere copy, unless the sidecar acted on it.
_SHOWN = f"""{_OWNED} AND (
    phase != 'watching' OR NOT has_responses OR EXISTS (SELECT 1 FROM sums WHERE run = id))"""
_ACTIVE = "active_until > :now"
_FILTERS: dict[str, str] = {"active": _ACTIVE} | {str(mark): mark for mark in MARKS}
_WORST_FIRST = f"""
    CASE WHEN {_ACTIVE} THEN CASE phase WHEN 'condemned' THEN 0 WHEN 'escalated' THEN 1 ELSE 2 END
         WHEN phase != 'watching' OR {" OR ".join(MARKS)} THEN 3 ELSE 4 END,
    iif({_ACTIVE}, coalesce(score, 0), updated) DESC, id"""
_COUNTS: dict[str, str] = {
    "runs": "count(*)",
    "active": f"total({_ACTIVE})",
    "urgent": f"total({_ACTIVE} AND phase IN ('escalated', 'condemned'))",
    **{str(name): f"total({name})" for name in MARKS},
}


class Listing:
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS listed (
            id TEXT NOT NULL,
            owner TEXT NOT NULL,
            session TEXT NOT NULL,
            seconds REAL NOT NULL,
            has_responses INTEGER NOT NULL,
            is_torn INTEGER NOT NULL,
            updated REAL NOT NULL,
            active_until REAL,
            phase TEXT NOT NULL,
            score REAL,
            claims INTEGER NOT NULL,
            contradicted INTEGER NOT NULL,
            breached INTEGER NOT NULL,
            wandered INTEGER NOT NULL,
            stopped INTEGER NOT NULL,
            words TEXT NOT NULL,
            PRIMARY KEY (id, owner)
        );
        CREATE INDEX IF NOT EXISTS listed_by_session ON listed (session);
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._account = StoredAccount(db)

    def put(self, owner: str, state: State) -> None:
        run, marks = state.run, marks_of(state)
        named = (run.task, redact(run.cwd or ""), run.path, run.id, run.session, run.model)
        values = (
            *(run.id, owner, state.session, 0 if run.subagent else state.activity.seconds_at_work),
            *(bool(run.bill.turns), run.is_torn, state.activity.updated, state.active_until),
            *(state.phase, run.score, run.contradicted_claims),
            *(mark in marks for mark in MARKS),
            storable(" ".join(filter(None, (*named, run.format)))).casefold(),
        )
        holes = ", ".join("?" * len(values))
        self._db.execute(f"INSERT OR REPLACE INTO listed VALUES ({holes})", values)

    def seconds_at_work(self, session: str) -> float:
        each = "SELECT max(seconds) seconds FROM listed WHERE session = ? GROUP BY id"
        return float(
            self._db.execute(f"SELECT total(seconds) FROM ({each})", (session,)).fetchone()[0]
        )

    def page(self, query: Query, owner: str | None, now: float) -> tuple[list[Any], int]:
        """Returns the id and owner of each run on the page, and how many runs match."""
        words = {f"w{n}": word for n, word in enumerate(storable(query.search).casefold().split())}
        conditions = [_SHOWN, *(f"instr(words, :{name})" for name in words)]
        if query.only:
            conditions.append(_FILTERS[query.only])
        matching = f"FROM listed WHERE {' AND '.join(conditions)}"
        values = {"owner": owner, "now": now, "limit": query.limit or -1, "offset": query.offset}
        rows = self._db.execute(
            f"SELECT id, owner {matching} ORDER BY {_WORST_FIRST} LIMIT :limit OFFSET :offset",
            values | words,
        ).fetchall()
        return rows, self._db.execute(f"SELECT count(*) {matching}", values | words).fetchone()[0]

    def totals(self, owner: str | None, now: float) -> Totals:
        query = f"SELECT {', '.join(_COUNTS.values())} FROM listed WHERE {_SHOWN}"
        row = self._db.execute(query, {"owner": owner, "now": now}).fetchone()
        members: dict[str, Any] = dict(zip(_COUNTS, map(int, row), strict=True))
        owned = "SELECT id FROM listed WHERE owner = coalesce(?1, owner)"
        for part, runs in (("", owned), ("wandered_", f"{owned} AND wandered")):
            # What a session spends before its first run belongs to none.
            where = f"run IN ({runs})" if part else f"(run IN ({runs}) OR run = '')"
            sums, torn = self._account.totals(where, owner), f"{runs} AND is_torn"
            unknown = self._account.count_unknown(sums, f"{where} AND run NOT IN ({torn})", owner)
            unknown += len(set(self._db.execute(torn, (owner,))))
            bill = bill_of(sums, {})
            spent = {
                "turns": bill.turns,
                "tokens": bill.tokens,
                "cost": round(bill.known, 6) if bill.known else bill.cost,
                "unknown_cost": unknown,
            }
            members |= {part + name: amount for name, amount in spent.items()}
        return Totals(**members)

    def is_at_work(self, run: str, now: float) -> bool:
        """Whether a run is active, and was last updated within a day of now.

        The bound keeps a stop that never happened, or a time far ahead, from counting for ever.
        """
        query = (
            f"SELECT 1 FROM listed WHERE id = :run AND {_ACTIVE} AND abs(:now - updated) < {DAY}"
        )
        return self._db.execute(query, {"run": run, "now": now}).fetchone() is not None

    def contradicted_claims(self, run: str) -> int:
        query = "SELECT coalesce(max(claims), 0) FROM listed WHERE id = ?"
        return int(self._db.execute(query, (run,)).fetchone()[0])
