"""The state folder over a simulated year, in which each transcript is deleted after a month."""

import hashlib
import logging
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import anyio
import structlog

from bench.common import report
from bench.ledger import command
from turnwatch.clock import Clock
from turnwatch.core.account.prices import Tariff, Tokens
from turnwatch.core.account.responses import Holder, Response
from turnwatch.core.findings import Look
from turnwatch.core.quantities import DAY
from turnwatch.core.run import Run
from turnwatch.core.signals.reading import Reading
from turnwatch.ledger import appending
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.verify import Trust, verify_store
from turnwatch.settings import Keep
from turnwatch.store import database as pace
from turnwatch.store.cursors import Cursor
from turnwatch.store.database import Database
from turnwatch.store.runs import state_from
from turnwatch.store.store import Store
from turnwatch.upkeep.retention import Retention

RUNS_A_DAY, COMMANDS_A_RUN, TRANSCRIPT_DAYS = 4, 25, 30
SHOWN_DAYS = (90, 180, 270, 365)


def record_run(store: Store, notary: Notary, path: Path, number: int, now: float) -> None:
    run = Run(id=f"{number:016x}", path=str(path), format="claude-code", number=1, ended="finished")
    for turn in range(COMMANDS_A_RUN):
        digest = hashlib.sha256(b"%d %d" % (number, turn)).hexdigest()
        members = command(turn, digest) | {"run": run.id, "path": run.path}
        appending.append(store, appending.Redacted("command", digest[:24], members, digest[24:48]))
        store.runs.add_look("watch", Look(run.id, turn, Reading(turn=turn), 0.1))
        holder, tokens = Holder(run.id, f"{number:036x}", run.format), Tokens(90, 40_000, 900, 300)
        store.account.add([Response(digest[:24], now, holder, Tariff("claude-sonnet-4-5"), tokens)])
    store.runs.put("watch", state_from(run=run, updated=now))
    store.cursors.put(path, Cursor())
    notary.sign(store)


async def year(folder: Path, keep: Keep) -> dict[int, float]:
    """The folder's megabytes at the end of each day."""
    sizes, began = {}, time.time() - 365 * DAY
    clock = SimpleNamespace(now=lambda _: datetime.fromtimestamp(now, UTC))
    with (
        Database(state := folder / "state") as database,
        patch.object(appending, "datetime", clock),
    ):
        notary = Notary(Signer.load(state))
        idle = SimpleNamespace(catching_up=False, open=())
        retention = Retention(database, notary, idle, keep, None, Clock())
        for number in range(365 * RUNS_A_DAY):
            now, path = began + number / RUNS_A_DAY * DAY, folder / f"{number}.jsonl"
            path.touch()
            (folder / f"{number - TRANSCRIPT_DAYS * RUNS_A_DAY}.jsonl").unlink(missing_ok=True)
            await database.write(
                partial(record_run, notary=notary, path=path, number=number, now=now)
            )
            if (number + 1) % RUNS_A_DAY == 0:
                if keep != Keep():
                    await retention.prune(now)
                files = (file.stat().st_size for file in state.iterdir())
                sizes[(number + 1) // RUNS_A_DAY] = sum(files) / 1e6
    assert verify_store(state, Trust()).intact
    return sizes


def main(folder: Path) -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    for name, keep in {
        "no retention": Keep(),
        "--keep 30d": Keep(30 * DAY),
        "--keep-size 8MB": Keep(bytes=8 * 10**6),
    }.items():
        with patch.object(pace, "SHARE", 1):  # no rests
            sizes = anyio.run(year, folder / name, keep)
        figure = ", ".join(f"{sizes[day]:.1f}" for day in SHOWN_DAYS)
        figure += f" MB by quarter; {max(sizes.values()):.1f} at most"
        is_flat = sizes[365] < 1.05 * sizes[180]
        if keep.bytes:
            report(f"a year, {name}", figure, max(sizes.values()) * 1e6 <= keep.bytes)
        else:
            report(f"a year, {name}", figure, is_flat if keep.seconds else None)
