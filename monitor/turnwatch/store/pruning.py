"""Frees room in the state folder, in steps that are short enough not to hold up live work.

A run is first pruned, which leaves a little of it (see pruned.py), and is later forgotten
altogether. The pages that this frees are then given back to the file system.
"""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from turnwatch.core.account.caps import start_of_day
from turnwatch.core.lifecycle.state import State
from turnwatch.store.runs import decode_state, encode_state
from turnwatch.store.store import FILE_NAME, LOCK_WAIT_SECONDS, Store
from turnwatch.store.unreported import Marks

ROWS = 500  # a step handles about this many
_ROWS_A_RUN = 20  # pruning a run's state takes as long as deleting this many rows
_BYTES_AN_ENTRY = 100  # about this much stays of a pruned entry, in `pruned_keys` and `chained`
PAGES = 200  # a step gives back this many
_INCREMENTAL = 2  # a value of SQLite's `auto_vacuum`
# The database is counted by its pages, and a collector prunes its own.
_NOT_COUNTED = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", "collector")

Place = tuple[float, int]  # a run's time and rowid
START: Place = (-math.inf, 0)

_ORPHANS = {
    "pruned_keys": ("digest", "run NOT NULL AND run NOT IN (SELECT number FROM pruned_runs)"),
    "chained": ("same_as", "NOT was_chained(key)"),
}


class Remembered(NamedTuple):
    number: int
    path: str | None
    size: int  # an estimate, in bytes


def prune_runs(
    store: Store, after: Place, *, before: float, confirmed: Marks, now: float
) -> Place | None:
    """Prunes some old runs with no entries left, and returns where to continue, if anywhere."""
    rows = store.db.execute(
        "SELECT updated, rowid, id, owner, summary FROM runs"
        " WHERE (updated, rowid) > (?, ?) AND updated < ? ORDER BY updated, rowid LIMIT ?",
        (*after, before, ROWS // _ROWS_A_RUN),
    ).fetchall()
    looks = 0
    for updated, rowid, run, owner, summary in rows:
        after = (updated, rowid)
        count, last_look = store.db.execute(
            "SELECT count(*), coalesce(max(rowid), 0) FROM looks WHERE run = ? AND owner = ?",
            (run, owner),
        ).fetchone()
        if rowid > confirmed.run or last_look > confirmed.look or store.ledger.holds("run", run):
            continue
        try:
            state = decode_state(summary)
        except (ValueError, KeyError):  # a damaged row must not keep the others
            continue
        if not store.runs.listing.is_at_work(run, now):
            _prune_run(store, owner, state)
            _forget_spending(store, run, confirmed, now)
            if (looks := looks + count) > ROWS:
                break
    return after if rows else None


def _prune_run(store: Store, owner: str, state: State) -> None:
    run, pruned = state.run, store.pruned
    pruned.note(state.activity.updated)
    # The prompt's text is dropped. It is read again if the run goes on.
    wordless = replace(state, run=replace(run, task="")).with_hook(advice=None)
    pruned.add_state(run.id, owner, run.path, encode_state(wordless))
    if state.budget.exempt and state.budget.calibration:
        finished = run.ended == "finished" and not run.subagent
        pruned.add_exempt(
            run.id, state.budget.calibration, crossed=state.budget.crossed, finished=finished
        )
    for table, column in (("runs", "id"), ("listed", "id"), ("looks", "run")):
        store.db.execute(f"DELETE FROM {table} WHERE {column} = ? AND owner = ?", (run.id, owner))


def _forget_spending(store: Store, run: str, confirmed: Marks, now: float) -> None:
    """Deletes a run's responses, except the last day's, unless another owner still has the run."""
    if not store.db.execute("SELECT 1 FROM runs WHERE id = ?", (run,)).fetchone():
        store.account.forget(run, before=start_of_day(now), up_to_revision=confirmed.response)


def times_of_runs(store: Store, parts: int) -> list[float]:
    """Returns the times that divide the runs into so many equal parts."""
    rows = store.db.execute(
        "SELECT max(updated) FROM (SELECT updated, ntile(?) OVER (ORDER BY updated) part FROM runs)"
        " GROUP BY part",
        (parts,),
    )
    return [time for (time,) in rows]


def remembered(store: Store, below: float) -> list[Remembered]:
    """Returns some of the runs that are wholly pruned, the latest first."""
    rows = store.db.execute(
        "SELECT number, path, entries * ? + coalesce(length(watch), 0) + coalesce(length(run), 0)"
        " FROM pruned_runs WHERE number < ? AND id NOT IN (SELECT id FROM runs)"
        " ORDER BY number DESC LIMIT ?",
        (_BYTES_AN_ENTRY, below, ROWS),
    )
    return list(map(Remembered._make, rows))


def forget_runs(store: Store, *, numbers: Iterable[int], confirmed: Marks, now: float) -> int:
    """Forgets pruned runs, and returns how many.

    It keeps a run that has come back, and whatever the budget or a daily cap still counts.
    """
    db, count = store.db, 0
    for number in numbers:
        for (run,) in db.execute(
            "SELECT id FROM pruned_runs WHERE number = ?", (number,)
        ).fetchall():
            _forget_spending(store, run, confirmed, now)
        forgotten = db.execute(
            "DELETE FROM pruned_runs WHERE number = ? AND id NOT IN (SELECT id FROM runs)"
            " AND NOT EXISTS (SELECT 1 FROM sums WHERE run = id) RETURNING id",
            (number,),
        ).fetchall()
        db.executemany(
            "DELETE FROM outcomes WHERE run = ? AND run NOT IN (SELECT id FROM pruned_exempt)",
            forgotten,
        )
        count += len(forgotten)
    return count


def forget_keys(
    store: Store, after: object, *, table: Literal["pruned_keys", "chained"]
) -> object | None:
    """Deletes some keys of forgotten runs, and returns the next `after`. The first is -inf."""
    db, (key, is_orphan) = store.db, _ORPHANS[table]
    db.create_function("was_chained", 1, store.ledger.has)
    page = f"SELECT {key} FROM {table} WHERE {key} > ? ORDER BY {key} LIMIT {ROWS}"
    (last,) = db.execute(f"SELECT max({key}) FROM ({page})", (after,)).fetchone()
    db.execute(f"DELETE FROM {table} WHERE {key} > ? AND {key} <= ? AND {is_orphan}", (after, last))
    return last  # type: ignore[no-any-return]


def paths_of_runs(store: Store, *, with_pruned: bool) -> set[str]:
    query = "SELECT json_extract(CAST(summary AS TEXT), '$.path') FROM runs"
    query += " WHERE json_valid(CAST(summary AS TEXT))"
    query += " UNION SELECT path FROM pruned_runs" * with_pruned
    return {path for (path,) in store.db.execute(query)}


def database_bytes(store: Store) -> int:
    """Returns the database's size without its free pages, which are reused before it grows."""
    return (_pragma(store, "page_count") - _pragma(store, "freelist_count")) * _pragma(
        store, "page_size"
    )


def folder_bytes(store: Store) -> int:
    others = [path for path in store.folder.iterdir() if path.name not in _NOT_COUNTED]
    return database_bytes(store) + sum(map(_bytes_on_disk, others))


def give_back(store: Store) -> bool:
    """Shortens the file a little if its settings allow, and returns whether more can be freed."""
    if _pragma(store, "auto_vacuum") != _INCREMENTAL:
        return False
    for _ in range(min(PAGES, _pragma(store, "freelist_count"))):
        store.db.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return _pragma(store, "freelist_count") > 0


def empty_log(store: Store) -> None:
    """Empties the write-ahead log so that the file shrinks, unless that would mean waiting."""
    store.db.execute("PRAGMA busy_timeout = 0")
    try:
        for mode in ("PASSIVE", "TRUNCATE"):  # the first does the copying, and holds no lock
            store.db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
    finally:
        store.db.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}")


def _pragma(store: Store, name: str) -> int:
    return int(store.db.execute(f"PRAGMA {name}").fetchone()[0])


def _bytes_on_disk(path: Path | os.DirEntry[str]) -> int:
    with suppress(OSError):  # it has gone meanwhile
        if path.is_symlink() or not path.is_dir():
            return os.lstat(path).st_blocks * 512
        with os.scandir(path) as inside:
            return sum(map(_bytes_on_disk, inside))
    return 0
