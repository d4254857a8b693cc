"""Parses durations, sizes and periods of time as people type them."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from turnwatch.core.errors import UsageError

HOUR = 3600
DAY = 86_400

_SECONDS = {"": 1, "s": 1, "m": 60, "h": HOUR, "d": DAY}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


class Window(NamedTuple):
    """Holds a period in Unix seconds, with its start and without its end. None is no limit."""

    since: float | None = None
    until: float | None = None

    def holds(self, time: float) -> bool:
        return (self.since is None or self.since <= time) and (
            self.until is None or time < self.until
        )


def parse_duration(text: str, option: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())
    if not found or not float(found[1]):
        raise UsageError(f"{option} takes seconds, or a time such as 90s, 30m or 2h, not {text!r}")
    return float(found[1]) * _SECONDS[found[2]]


def parse_age(text: str, option: str) -> float:
    """Parse how long records are kept. A bare 90 or 6m is refused: it may mean days or months."""
    if text.strip().lower().endswith(("s", "h", "d")):
        with suppress(UsageError):
            return parse_duration(text, option)
    raise UsageError(f"{option} takes days or hours, such as 90d or 12h, not {text!r}")


def parse_size(text: str, option: str) -> int:
    """Parse a size. It needs a unit, since a 2 that was meant as 2 GB would prune everything."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())
    size = found and int(float(found[1]) * (1024 if found[3] else 1000) ** _POWERS[found[2]])
    if not size:
        raise UsageError(f"{option} takes a size such as 500MB, 2GB or 2GiB, not {text!r}")
    return size


def parse_window(since: str, until: str | None, now: datetime) -> Window:
    """Reads durations before `now`, dates and times. Both dates are included whole.

    A time of day alone is the latest such time, or for `until` the first after `since` if that
    is later.
    """
    start = None if since.strip().lower() == "all" else _moment(since, "--since", now)
    end = _moment(until, "--until", now, is_end=True, after=start) if until else None
    if start and end and end <= start:
        raise UsageError(f"--until {until} is not later than --since {since}")
    return Window(start, end)


def _moment(
    text: str, option: str, now: datetime, *, is_end: bool = False, after: float | None = None
) -> float:
    word = text.strip().lower()
    with suppress(ValueError, OverflowError, OSError, UsageError):
        if day := _day(word, now):
            moment = datetime.combine(day + timedelta(days=is_end), datetime.min.time())
        elif clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", word):
            hour, minute, second = map(int, clock.groups("0"))
            moment = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
            earlier = moment - timedelta(days=1)
            if moment > now and earlier.timestamp() > (after or 0):
                moment = earlier
            elif moment.timestamp() <= (after or 0):
                moment += timedelta(days=1)
        elif "-" in word:
            moment = datetime.fromisoformat(word.upper())
        else:
            return max(1.0, now.timestamp() - parse_duration(word, option))
        return max(1.0, moment.timestamp())
    examples = "12h, 7d, yesterday, 2026-03-02, 09:30 or '2026-03-02 09:30'"
    raise UsageError(f"{option} takes a duration, a date or a time, such as {examples}: {text!r}")


def _day(word: str, now: datetime) -> date | None:
    if word in _DAYS_AGO:
        return now.date() - timedelta(days=_DAYS_AGO[word])
    with suppress(ValueError):
        return date.fromisoformat(word)
    return None
