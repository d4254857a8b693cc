from datetime import datetime

import pytest

from turnwatch.core.errors import UsageError
from turnwatch.core.quantities import Window, parse_window

NOON = datetime(2026, 3, 4, 12)


def at(day, hour=0, minute=0):
    return datetime(2026, 3, day, hour, minute).timestamp()


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("all", None, Window()),
        ("2h", "30m", Window(at(4, 10), at(4, 11, 30))),
        ("2026-03-02", "2026-03-02", Window(at(2), at(3))),
        ("20260302", None, Window(at(2))),
        ("yesterday", "yesterday", Window(at(3), at(4))),
        ("today", None, Window(at(4))),
        ("22:00", "6:30", Window(at(3, 22), at(4, 6, 30))),
        ("09:00", "17:00", Window(at(4, 9), at(4, 17))),
        ("2026-03-02 09:15", "2026-03-03T10:00", Window(at(2, 9, 15), at(3, 10))),
        ("1970-01-02T00:00Z", None, Window(86_400)),
    ],
)
def test_a_window_is_in_local_time(since, until, expected):
    assert parse_window(since, until, NOON) == expected


@pytest.mark.parametrize(
    ("since", "until"),
    [("soon", None), ("25:00", None), ("2026-02-30", None), ("1h", "2h"), ("all", "9999-12-31")],
)
def test_a_window_that_makes_no_sense_is_refused(since, until):
    with pytest.raises(UsageError):
        parse_window(since, until, NOON)
