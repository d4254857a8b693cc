"""Processes that a sidecar is about to freeze, so that the next one can thaw them if it dies."""

import sqlite3
from collections.abc import Iterable

Identity = tuple[int, str]  # a pid, and when that process started


class Freezes:
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS freezes (
            run TEXT NOT NULL,
            sidecar_pid INTEGER NOT NULL,
            sidecar_started TEXT NOT NULL,
            pid INTEGER NOT NULL,
            started TEXT NOT NULL
        );
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, run: str, sidecar: Identity, processes: Iterable[Identity]) -> None:
        rows = [(run, *sidecar, *process) for process in processes]
        self._db.executemany("INSERT INTO freezes VALUES (?, ?, ?, ?, ?)", rows)

    def clear(self, run: str, sidecar: Identity) -> None:
        self._db.execute(
            "DELETE FROM freezes WHERE run = ? AND sidecar_pid = ? AND sidecar_started = ?",
            (run, *sidecar),
        )

    def pending(self) -> dict[tuple[str, Identity], list[Identity]]:
        """The frozen processes, by run and sidecar."""
        frozen: dict[tuple[str, Identity], list[Identity]] = {}
        for run, owner, since, pid, started in self._db.execute("SELECT * FROM freezes"):
            frozen.setdefault((run, (owner, since)), []).append((pid, started))
        return frozen
