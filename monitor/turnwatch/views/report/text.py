"""Prints a report for the terminal, as Markdown or as JSON Lines."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from turnwatch.terminal import painted, print_json
from turnwatch.views import markdown as md
from turnwatch.views.report import wording
from turnwatch.views.report.records import Item, Report

RUNS_SHOWN = 5
GAPS_SHOWN = 3
JSON_VERSION = 1


def for_terminal(report: Report, everything: bool) -> Iterator[str]:
    """Yields lines that fit one screen, unless `everything` is asked for."""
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


def as_markdown(report: Report) -> Iterator[str]:
    yield "## turnwatch report\n"
    for line in (*wording.headline(report.totals), *wording.left_out(report.totals)):
        yield f"- {md.escape(line)}"
    if report.gaps:
        yield f"\n**{wording.gaps_heading(report)}**\n"
        yield from (f"- {md.escape(wording.gap(gap))}" for gap in report.gaps)
    for table in wording.tables(report):
        yield f"\n| {' | '.join(table.heading)} |\n|---|--:|--:|--:|"
        yield from (f"| {' | '.join(map(md.escape, row))} |" for row in table.rows)
        if table.rest:
            yield f"\n{table.rest}"
    yield f"\n**{wording.verdict(report)}**"
    for item in report.items:
        yield f"\n### {wording.label(item)}: {md.escape(wording.task(item))}\n"
        yield md.escape(wording.facts(item)) + "\n"
        yield from (f"- {md.escape(wording.in_full(concern))}" for concern in item.concerns)
        if item.next:
            yield f"\n{md.code(item.next)}"


def print_as_json(report: Report) -> None:
    groups = report.groups[report.by] if report.by else []
    rows = (
        ("totals", [report.totals]),
        ("group", groups),
        ("run", report.items),
        ("gap", report.gaps),
    )
    for type, parts in rows:
        for part in parts:
            print_json({"version": JSON_VERSION, "type": type} | msgspec.structs.asdict(part))


def _tables(tables: list[wording.TextTable]) -> Iterator[str]:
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
