"""Which runs a report lists: one that holds no response is a mere copy of another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from monitor.core.account.meter import holder_of
from monitor.core.account.prices import Tariff
from monitor.core.account.responses import Response
from monitor.core.durations import Window
from monitor.core.pipeline import id_in_copy
from monitor.offline.account import Joined
from monitor.offline.report.concerns import NO_DETAILS, gist
from monitor.offline.report.records import Concern, RunRecord


def with_unbilled(account: Joined, records: Iterable[RunRecord]) -> Joined:
    """Gives an empty response to each run that shows only tools, so that its cost is unknown."""
    holders = {each.holder.run for each in account.responses}
    empty = [
        Response("", each.last, holder_of(each.run, is_posted=False), Tariff(each.run.model))
        for each in records
        if not each.run.bill.turns and each.run.id not in holders
    ]
    return replace(account, responses=account.responses + empty)


def each_once(
    records: Iterable[RunRecord], account: Joined, window: Window
) -> tuple[list[RunRecord], int]:
    """Gives the runs with each concern on one of them, and the number of copies left out."""
    turns: Counter[str] = Counter()  # held by each run that holds a response
    for response in account.responses:
        turns[response.holder.run] += response.turns
    by_id: dict[str, RunRecord] = {}
    for each in sorted(records, key=_fullness, reverse=True):
        if each.watched and turns[each.run.id] < each.run.turns:
            # The ledger has what a fork repeats under its original.
            own = tuple(c for c in each.concerns if not c.reason.endswith(NO_DETAILS))
            each = replace(each, concerns=own)
        known = by_id.get(each.run.id)
        by_id[each.run.id] = _joined(known, each, each.concerns) if known else each
    listed = {id: each for id, each in by_id.items() if id in turns}
    for id, holders in account.originals.items():
        if (fork := listed.get(id)) and fork.concerns:
            told = {gist(c) for run in holders if run in listed for c in listed[run].concerns}
            own = tuple(c for c in fork.concerns if c.live or gist(c) not in told)
            listed[id] = replace(fork, concerns=own)
    related = _by_session_and_start(listed.values())
    copies = 0
    for id, copy in by_id.items():
        if id in turns:
            continue
        originals = [listed[run] for run in account.originals.get(id, ()) if run in listed]
        originals = originals or [listed[run] for run in _nearest(copy, related)]
        if originals:
            # A copy may count turns and lines differently, so its words tell nothing apart.
            kinds = {each.kind for run in originals for each in run.concerns}
            news = [each for each in copy.concerns if each.live or each.kind not in kinds]
            listed[originals[-1].run.id] = _joined(originals[-1], copy, news)
        elif copy.concerns or not window.holds(copy.last):  # its responses were not fetched
            listed[id] = copy
        copies += id not in listed
    return list(listed.values()), copies


def _fullness(record: RunRecord) -> tuple[int, int, bool]:
    return record.run.turns, record.run.tokens, record.watched


def _joined(kept: RunRecord, other: RunRecord, concerns: Sequence[Concern]) -> RunRecord:
    known = {(gist(each), each.live) for each in kept.concerns}
    return replace(
        kept,
        # A copy's time of writing says when it was copied.
        last=max(kept.last, other.last) if other.watched else kept.last,
        concerns=(*kept.concerns, *(c for c in concerns if (gist(c), c.live) not in known)),
        stopped_by_policy=kept.stopped_by_policy or other.stopped_by_policy,
        overrun=kept.overrun or other.overrun,
    )


def _by_session_and_start(records: Iterable[RunRecord]) -> dict[object, list[RunRecord]]:
    found: defaultdict[object, list[RunRecord]] = defaultdict(list)
    for each in records:
        found[each.run.parent or each.run.session].append(each)
        found[each.run.started].append(each)
    found.pop(None, None)
    return found


def _nearest(copy: RunRecord, related: dict[object, list[RunRecord]]) -> list[str]:
    """Finds the original of a copy whose responses do not lead to it.

    A sidecar stores no response for a fork's copy, and an agent's stream has ids of its own.
    """
    run = copy.run
    for each in related.get(run.started, ()):
        if run.id == id_in_copy(each.run.id, run.path) or each.run.id == id_in_copy(
            run.id, each.run.path
        ):
            return [each.run.id]
    session = related.get(run.parent or run.session, ())
    distances = [
        (each.run.subagent != run.subagent, abs(each.last - copy.last), each.run.id)
        for each in session
        if each.run.format != run.format
    ]
    return [min(distances)[-1]] if distances else []
