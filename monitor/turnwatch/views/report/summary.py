"""Sums runs and their responses up into a report, in which each run appears once."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import get_args

from msgspec.structs import replace

from turnwatch.core.account.meter import holder_of
from turnwatch.core.account.prices import Prices, Tariff
from turnwatch.core.account.responses import Response
from turnwatch.core.audit.records import Standing
from turnwatch.core.pipeline import id_in_copy
from turnwatch.core.quantities import Window
from turnwatch.core.redact import redact
from turnwatch.core.scope.severity import rank
from turnwatch.core.text import one_line
from turnwatch.offline.account import Joined
from turnwatch.views.report.concerns import NO_DETAILS, concern_key
from turnwatch.views.report.endings import ended_sessions, with_endings
from turnwatch.views.report.records import (
    WORST_FIRST,
    By,
    Concern,
    Coverage,
    Item,
    Overrun,
    Report,
    ReportTotals,
    RunRecord,
    Savings,
    Unread,
)
from turnwatch.views.report.spending import Amount, ReportSpending

NextCommand = Callable[[RunRecord, Concern | None], str | None]


def make_report(
    records: Sequence[RunRecord],
    account: Joined,
    coverage: Coverage,
    prices: Prices,
    next_command: NextCommand,
    *,
    by: By | None = None,
    everything: bool = False,
) -> Report:
    """Makes the report. With `everything`, runs that need no look are listed too."""
    window = coverage.window
    account = _with_unbilled(account, records)
    distinct, copies = _without_copies(records, account, window)
    distinct = with_endings(distinct, now := time.time())
    spending = ReportSpending(
        (each for each in account.responses if window.holds(each.time)),
        prices,
        [each.run for each in distinct],
        is_all_read=not (coverage.unfinished or any(gap.whole for gap in coverage.gaps)),
    )
    spent = spending.by_run
    recent = [each for each in distinct if each.run.id in spent or window.holds(each.last)]
    earlier = sum(each.run.id not in spent and each.last < (window.since or 0) for each in distinct)
    listed = (each for each in recent if each.concerns or everything)
    items = [_item(each, spent.get(each.run.id) or Amount(), next_command) for each in listed]
    worst = Counter(item.concerns[0].kind for item in items if item.concerns)
    ended = ended_sessions(distinct, now)
    standings = Counter(each.run.standing for each in recent if each.run.id in ended)
    unpriced = [each for run, each in spent.items() if run and not each.is_priced]
    shown: Iterable[By] = {"day", by} if by else ("day", "project", "model")
    groups = {each: spending.groups(each) for each in shown}
    days, total = [each.name for each in groups["day"] if each.name], spending.total
    totals = ReportTotals(
        since=window.since,
        until=window.until,
        first_day=min(days, default=None),
        last_day=max(days, default=None),
        runs=len(recent),
        subagent_runs=sum(each.run.subagent for each in recent),
        turns=total.turns,
        tokens=total.tokens,
        cost=total.cost,
        dollars=round(total.dollars, 6),
        at_least=spending.is_lower_bound(total),
        unpriced_runs=len(unpriced),
        unpriced_models=sorted(total.unpriced),
        runs_without_tokens=sum(not each.unpriced for each in unpriced),
        stopped=worst["stopped"],
        not_stopped=worst["not_stopped"],
        would_stop=worst["would_stop"],
        need_a_look=worst.total(),
        standings={each: standings[each] for each in get_args(Standing)},
        copies=copies,
        earlier_runs=earlier + coverage.earlier_runs,
        later_runs=len(distinct) - len(recent) - earlier,
        earlier_files=coverage.earlier_files,
        unreadable_files=sum(gap.whole for gap in coverage.gaps),
        unfinished=coverage.unfinished,
        savings=estimate_savings(recent),
    )
    runs = (each.run for each in recent)
    lacking = dict.fromkeys(
        Unread(run.path, run.missing.rstrip(".")) for run in runs if run.missing
    )
    gaps = sorted((*coverage.gaps, *lacking), key=lambda gap: not gap.whole)
    return Report(totals, sorted(items, key=_rank), gaps, groups, by)


def estimate_savings(records: Sequence[RunRecord]) -> Savings | None:
    """Estimates that each stop saved the mean overrun of the exempt runs of its own policy."""
    overruns: dict[str, list[Overrun]] = defaultdict(list)
    for each in records:
        if each.overrun:
            overruns[each.run.policy].append(each.overrun)
    stops = [each.run.policy for each in records if each.stopped_by_policy]
    if not stops:
        return None
    covered = [policy for policy in stops if policy in overruns]
    turns = {policy: fmean(each.turns for each in found) for policy, found in overruns.items()}
    priced = {
        policy: [each.dollars for each in overruns[policy] if each.dollars is not None]
        for policy in set(covered)
    }
    dollars = {policy: fmean(found) for policy, found in priced.items() if found}
    is_priced = bool(covered) and dollars.keys() == priced.keys()
    return Savings(
        stops=len(stops),
        estimated_stops=len(covered),
        exempt_runs=sum(len(overruns[policy]) for policy in priced),
        priced_runs=sum(map(len, priced.values())),
        turns=round(sum(turns[policy] for policy in covered)) if covered else None,
        dollars=round(sum(dollars[policy] for policy in covered), 6) if is_priced else None,
    )


def _with_unbilled(account: Joined, records: Iterable[RunRecord]) -> Joined:
    """Gives an empty response to each run that shows only tools, so that its cost is unknown."""
    holders = {each.holder.run for each in account.responses}
    empty = [
        Response("", each.last, holder_of(each.run, is_posted=False), Tariff(each.run.model))
        for each in records
        if not each.run.bill.turns and each.run.id not in holders
    ]
    return replace(account, responses=account.responses + empty)


def _without_copies(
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
            told = {
                concern_key(c) for run in holders if run in listed for c in listed[run].concerns
            }
            own = tuple(c for c in fork.concerns if c.live or concern_key(c) not in told)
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
    known = {(concern_key(each), each.live) for each in kept.concerns}
    return replace(
        kept,
        # A copy's time of writing says when it was copied.
        last=max(kept.last, other.last) if other.watched else kept.last,
        concerns=(*kept.concerns, *(c for c in concerns if (concern_key(c), c.live) not in known)),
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


def _item(record: RunRecord, spent: Amount, next_command: NextCommand) -> Item:
    run, concerns = record.run, _concerns_shown(record.concerns)
    return Item(
        run=run.id,
        path=run.path,
        task=run.task,
        folder=run.cwd and redact(run.cwd),
        last=record.last,
        model=one_line(run.model),
        turns=spent.turns,
        tokens=spent.tokens,
        cost=spent.cost,
        dollars=round(spent.dollars, 6),
        at_least=not spent.is_whole,
        concerns=concerns,
        next=next_command(record, concerns[0] if concerns else None),
    )


def _concerns_shown(concerns: Sequence[Concern]) -> list[Concern]:
    """Sorts concerns worst first, without those that a stop settled or that replay repeats."""
    said_live = {concern_key(each) for each in concerns if each.live}
    kept = [each for each in concerns if each.live or concern_key(each) not in said_live]
    if any(each.kind == "stopped" for each in kept):
        kept = [each for each in kept if each.kind not in ("not_stopped", "would_stop")]
    return sorted(
        kept, key=lambda each: (WORST_FIRST.index(each.kind), rank(each.severity), not each.live)
    )


def _rank(item: Item) -> tuple[int, int, float, int]:
    worst = WORST_FIRST.index(item.concerns[0].kind) if item.concerns else len(WORST_FIRST)
    severity = item.concerns[0].severity if item.concerns else None
    return worst, rank(severity), -item.dollars, -item.turns
