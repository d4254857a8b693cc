"""What the sidecar remembers of each run: where it stands, its signals, and its outcome."""

import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from monitor.core.events import Ending
from monitor.core.policy.ladder import Ladder
from monitor.core.redact import redact
from monitor.core.signals.reading import Reading, Windows
from monitor.core.trace import Trace


class Summary(Struct, kw_only=True):
    id: str
    path: str
    number: int
    format: str
    session: str | None = None
    cwd: str | None = None
    model: str = ""
    subagent: bool = False
    interactive: bool | None = None
    policy: str
    calibration: str = ""  # the guarantee that covers it, if one does
    thresholds: tuple[float | None, float | None] = (None, None)  # of Tiers 2 and 3
    windows: Windows = Windows()
    turns: int = 0
    tokens: int = 0
    ended: Ending | None = None
    closed: bool = False
    waiting: bool = False
    score: float | None = None
    peak: float | None = None
    crossed: bool = False  # Tier 3 would have stopped it
    wandered: bool | None = None
    reading: Reading
    ladder: Ladder
    updated: float


class Outcome(Struct, frozen=True):
    run: str
    path: str
    number: int
    solved: bool
    ended: Ending | None
    exempt: bool
    cut_short: bool


_decode_summary = msgspec.json.Decoder(Summary).decode
_decode_reading = msgspec.json.Decoder(Reading).decode


class Runs:
    # `watch` and `run` can follow one run at once, each under its own policy: hence `owner`.
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS runs (
            id TEXT NOT NULL,
            owner TEXT NOT NULL,
            updated REAL NOT NULL,
            summary BLOB NOT NULL,
            PRIMARY KEY (id, owner)
        );
        CREATE INDEX IF NOT EXISTS runs_by_time ON runs (updated);
        CREATE TABLE IF NOT EXISTS looks (
            run TEXT NOT NULL,
            owner TEXT NOT NULL,
            number INTEGER NOT NULL,
            score REAL,
            reading BLOB NOT NULL,
            PRIMARY KEY (run, owner, number)
        );
        CREATE TABLE IF NOT EXISTS outcomes (
            run TEXT PRIMARY KEY,
            solved INTEGER NOT NULL
        ) WITHOUT ROWID;
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def put(self, owner: str, summary: Summary) -> None:
        safe = msgspec.structs.replace(summary, cwd=summary.cwd and redact(summary.cwd))
        self._db.execute(
            "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)",
            (summary.id, owner, summary.updated, msgspec.json.encode(safe)),
        )

    def get(self, run: str, owner: str) -> Summary | None:
        row = self._db.execute(
            "SELECT summary FROM runs WHERE id = ? AND owner = ?", (run, owner)
        ).fetchone()
        return _decode_summary(row[0]) if row else None

    def named(self, prefix: str) -> list[Summary]:
        """The runs whose id starts so: one if the prefix is long enough."""
        return [summary for _, summary in self._latest("id >= ?1 AND id < ?1 || 'g'", prefix)]

    def since(self, time: float, owner: str, limit: int = -1) -> list[Summary]:
        """Newest first."""
        rows = self._db.execute(
            "SELECT summary FROM runs WHERE updated >= ? AND owner = ?"
            " ORDER BY updated DESC LIMIT ?",
            (time, owner, limit),
        )
        return [_decode_summary(summary) for (summary,) in rows]

    def add_look(
        self, owner: str, run: str, number: int, reading: Reading, score: float | None
    ) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO looks VALUES (?, ?, ?, ?, ?)",
            (run, owner, number, score, msgspec.json.encode(reading)),
        )

    def looks(self, run: str, owner: str) -> list[tuple[Reading, float | None]]:
        rows = self._db.execute(
            "SELECT reading, score FROM looks WHERE run = ? AND owner = ? ORDER BY number",
            (run, owner),
        )
        return [(_decode_reading(reading), score) for reading, score in rows]

    def traces(self) -> Iterator[Trace]:
        for owner, run in self._latest("1"):
            yield Trace(
                path=run.path,
                run=run.id,
                number=run.number,
                format=run.format,
                model=run.model,
                subagent=run.subagent,
                interactive=run.interactive,
                turns=run.turns,
                tokens=run.tokens,
                ended=run.ended,
                windows=run.windows,
                looks=tuple(reading for reading, _ in self.looks(run.id, owner)),
                final=run.reading,
                cut_short=run.ladder.phase == "stopped",
                nudged=run.ladder.nudged,
            )

    def report(self, run: str, solved: bool) -> None:
        self._db.execute("INSERT OR REPLACE INTO outcomes VALUES (?, ?)", (run, solved))

    def outcomes(self) -> list[Outcome]:
        solved = dict(self._db.execute("SELECT run, solved FROM outcomes"))
        return [
            Outcome(
                run=run.id,
                path=run.path,
                number=run.number,
                solved=bool(solved[run.id]),
                ended=run.ended,
                exempt=run.ladder.exempt,
                cut_short=run.ladder.phase == "stopped",
            )
            for _, run in self._latest("id IN (SELECT run FROM outcomes)")
        ]

    def good_exempt(self, calibration: str) -> tuple[int, int]:
        """Of the good exempt runs under one guarantee: how many crossed Tier 3, and of how many."""
        crossed, good = self._db.execute(
            "SELECT count(DISTINCT iif(json_extract(s, '$.crossed'), id, NULL)), count(DISTINCT id)"
            " FROM (SELECT id, CAST(summary AS TEXT) s FROM outcomes JOIN runs ON id = run"
            "       WHERE solved)"
            " WHERE json_extract(s, '$.calibration') = ? AND json_extract(s, '$.ladder.exempt')",
            (calibration,),
        ).fetchone()
        return crossed, good

    def _latest(self, where: str, *values: object) -> Iterator[tuple[str, Summary]]:
        """Each run once, oldest first; as `run` saw it where `watch` saw it too."""
        rows = self._db.execute(
            f"SELECT min(owner), summary FROM runs WHERE {where} GROUP BY id ORDER BY updated",
            values,
        )
        return ((owner, _decode_summary(summary)) for owner, summary in rows.fetchall())
