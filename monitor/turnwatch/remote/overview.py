"""Gets the runs that `status` lists, from a sidecar, a state folder or exports."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from turnwatch.core.account.summaries import summaries
from turnwatch.core.errors import TurnwatchError
from turnwatch.core.listing import Query
from turnwatch.remote.sidecars import ask
from turnwatch.store.account import StoredAccount
from turnwatch.store.runs import Runs
from turnwatch.store.sidecars import running
from turnwatch.store.store import Store
from turnwatch.terminal import warn
from turnwatch.views.status import row, summary


def from_sidecar(url: str, state: Path | None, limit: int) -> dict[str, Any]:
    overview = ask(url, f"/api/overview?limit={limit}", state)
    if not (isinstance(overview, dict) and "total" in overview):
        raise TurnwatchError(f"what answers at {url} is no sidecar, or one of an earlier release")
    return overview


def from_folder(state: Path | None, limit: int) -> dict[str, Any]:
    now = time.time()
    with Store(state, create=False) as store:
        store.derive_totals()
        page = store.runs.page(Query(limit=limit), None, now)
        totals = store.runs.listing.totals(None, now)
        sidecars, pruned_until = running(store.folder), store.pruned.until()
    if not sidecars:
        warn("no sidecar is running, so this is how the runs stood when the last one ended")
    return {
        "runs": [row(each, now) for each in page.runs],
        "summary": summary(totals),
        "catching_up": any(_is_catching_up(each.url, state) for each in sidecars),
        "pruned_until": pruned_until,
    }


def from_exports(paths: list[Path], limit: int) -> dict[str, Any]:
    from turnwatch.views.exported import runs_in

    now = time.time()
    with closing(sqlite3.connect(":memory:")) as db:  # ranks and sums as a state folder does
        db.executescript(Runs.SCHEMA)
        runs = Runs(db)
        for each in runs_in(paths):
            runs.put("watch", each.state)
            StoredAccount(db).add(summaries(each.state))
            if each.solved is not None:
                runs.report(each.state.run.id, each.solved)
        page, totals = runs.page(Query(limit=limit), None, now), runs.listing.totals(None, now)
    warn("this is how the runs stood when they were exported")
    return {"runs": [row(each, now) for each in page.runs], "summary": summary(totals)}


def _is_catching_up(url: str, state: Path | None) -> bool:
    try:
        return bool(ask(url, "/api/overview?limit=1", state, seconds=2).get("catching_up"))
    except TurnwatchError:  # the folder is enough for all the rest
        return False
