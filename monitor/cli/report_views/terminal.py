"""One screen, unless everything is asked for."""

from collections import Counter
from collections.abc import Iterator

from monitor.cli.output import painted
from monitor.cli.report_views import wording
from monitor.offline.report.records import Item, Report

RUNS_SHOWN = 5
GAPS_SHOWN = 3


def lines(report: Report, everything: bool) -> Iterator[str]:
    yield from wording.headline(report.totals)
    yield from (painted(line, "dim") for line in wording.left_out(report.totals))
    if report.gaps:
        yield painted(wording.gaps_heading(report), "yellow")
        gaps = report.gaps if everything else report.gaps[:GAPS_SHOWN]
        yield from (f"  {wording.gap(gap)}" for gap in gaps)
        if rest := len(report.gaps) - len(gaps):
            yield f"  and {rest:,} more, which --all lists"
    yield from _tables(wording.tables(report, everything))
    yield ""
    yield painted(wording.verdict(report), "bold")
    items = report.items if everything else report.items[:RUNS_SHOWN]
    for item in items:
        yield from _item(item, everything)
    if unlisted := Counter(map(wording.label, report.items[len(items) :])):
        kinds = ", ".join(f"{label.lower()}: {count:,}" for label, count in unlisted.items())
        yield f"\nAnd {unlisted.total():,} more ({kinds}), which --all lists."


def _tables(tables: list[wording.Table]) -> Iterator[str]:
    rows = [row for table in tables for row in (table.heading, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def aligned(row: tuple[str, ...]) -> str:
        return "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])

    for table in tables:
        yield "\n" + painted(aligned(table.heading), "bold")
        yield from map(aligned, table.rows)
        if table.rest:
            yield painted(table.rest, "dim")


def _item(item: Item, everything: bool) -> Iterator[str]:
    label = painted(wording.label(item), "red" if item.concerns else "green")
    yield f"\n{label}: {wording.task(item, 200 if everything else 78)}"
    yield painted(f"  {wording.facts(item)}", "dim")
    if everything:
        for concern in item.concerns:
            yield f"  {wording.in_full(concern)}"
            yield from (painted(f"    {line}", "dim") for line in concern.evidence)
    else:
        yield f"  {wording.reason(item, 196)}"
    if item.next:
        yield f"  {item.next}"
