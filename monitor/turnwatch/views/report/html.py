"""Renders the report as one HTML file that loads nothing and runs nothing."""

from datetime import date, timedelta
from importlib.resources import files
from typing import NamedTuple

import jinja2

from turnwatch.views.report import wording
from turnwatch.views.report.records import Group, Report

DAYS_CHARTED = 92


class Bar(NamedTuple):
    day: str
    percent: float  # of the highest
    spend: str


def page(report: Report) -> str:
    """Returns the page in ASCII, so that no locale or mail program can garble it."""
    source = files(__package__).joinpath("report.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    text = template.render(report=report, wording=wording, bars=_bars(report.groups["day"]))
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _bars(groups: list[Group]) -> list[Bar]:
    """Gives a bar for each of the latest days, also for those on which nothing was spent."""
    spent = {date.fromisoformat(each.name): each for each in groups if each.name}
    if not any(each.dollars for each in spent.values()):
        return []
    last = max(spent)
    count = min((last - min(spent)).days + 1, DAYS_CHARTED)
    days = [last - timedelta(days=back) for back in reversed(range(count))]
    highest = max(spent[day].dollars for day in days if day in spent) or 1
    return [
        Bar(str(day), round(100 * each.dollars / highest, 1), wording.spend(each))
        if (each := spent.get(day))
        else Bar(str(day), 0, "nothing")
        for day in days
    ]
