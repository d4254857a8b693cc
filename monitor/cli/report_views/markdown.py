"""For a pull request, a wiki or a CI job's summary."""

from collections.abc import Iterator

from monitor.cli import markdown as md
from monitor.cli.report_views import wording
from monitor.offline.report.records import Report


def lines(report: Report) -> Iterator[str]:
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
