"""From runs and their responses to the report. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from monitor.core.account.prices import Prices
from monitor.core.redact import redact
from monitor.core.text import one_line
from monitor.offline.account import Joined
from monitor.offline.report.concerns import gist
from monitor.offline.report.records import (
    WORST_FIRST,
    By,
    Concern,
    Coverage,
    Gap,
    Item,
    Report,
    RunRecord,
    Totals,
)
from monitor.offline.report.runs import each_once, with_unbilled
from monitor.offline.report.savings import estimate
from monitor.offline.report.spending import Amount, Spending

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
    """With `everything`, runs that need no look are listed too."""
    window = coverage.window
    account = with_unbilled(account, records)
    distinct, copies = each_once(records, account, window)
    spending = Spending(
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
    unpriced = [each for run, each in spent.items() if run and not each.is_priced]
    shown: Iterable[By] = {"day", by} if by else ("day", "project", "model")
    groups = {each: spending.groups(each) for each in shown}
    days, total = [each.name for each in groups["day"] if each.name], spending.total
    totals = Totals(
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
        copies=copies,
        earlier_runs=earlier + coverage.earlier_runs,
        later_runs=len(distinct) - len(recent) - earlier,
        earlier_files=coverage.earlier_files,
        unreadable_files=sum(gap.whole for gap in coverage.gaps),
        unfinished=coverage.unfinished,
        savings=estimate(recent),
    )
    runs = (each.run for each in recent)
    lacking = dict.fromkeys(Gap(run.path, run.missing.rstrip(".")) for run in runs if run.missing)
    gaps = sorted((*coverage.gaps, *lacking), key=lambda gap: not gap.whole)
    return Report(totals, sorted(items, key=_rank), gaps, groups, by)


def _item(record: RunRecord, spent: Amount, next_command: NextCommand) -> Item:
    run, concerns = record.run, _standing(record.concerns)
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


def _standing(concerns: Sequence[Concern]) -> list[Concern]:
    """Worst first. A stop settles what led to it, and replay does not repeat a sidecar."""
    said_live = {gist(each) for each in concerns if each.live}
    kept = [each for each in concerns if each.live or gist(each) not in said_live]
    if any(each.kind == "stopped" for each in kept):
        kept = [each for each in kept if each.kind not in ("not_stopped", "would_stop")]
    return sorted(kept, key=lambda each: (WORST_FIRST.index(each.kind), not each.live))


def _rank(item: Item) -> tuple[int, float, int]:
    worst = WORST_FIRST.index(item.concerns[0].kind) if item.concerns else len(WORST_FIRST)
    return worst, -item.dollars, -item.turns
