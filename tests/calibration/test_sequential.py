import random

import pytest

from turnwatch.core.policy.coverage import over_budget


def first_alarm(rng, share, budget, runs):
    """The number of good runs after which a check after each of them first says yes."""
    killed = 0
    for good in range(1, runs + 1):
        if rng.random() < share:  # the evidence only grows on a kill
            killed += 1
            if over_budget(killed, good, budget, 0.95):
                return good
    return None


@pytest.mark.parametrize("budget", [0.01, 0.05, 0.2])
def test_checking_after_every_run_rarely_alarms_while_the_budget_holds(budget):
    """Exactly: the chance of each count of kills is carried forward until it raises the alarm."""
    quiet = [1.0]
    for good in range(1, 1001):
        pairs = zip([*quiet, 0], [0, *quiet], strict=True)
        quiet = [same * (1 - budget) + one_fewer * budget for same, one_fewer in pairs]
        while over_budget(len(quiet) - 1, good, budget, 0.95):
            quiet.pop()
    assert 0.01 < 1 - sum(quiet) <= 0.05


def test_three_times_the_budget_is_found_within_a_few_dozen_runs():
    rng = random.Random(2)
    found = sorted(first_alarm(rng, 0.15, 0.05, 1000) for _ in range(200))
    assert found[100] < 70


@pytest.mark.parametrize(
    ("killed", "good", "verdict"),
    [
        (0, 0, False),
        (1, 1, False),
        (3, 3, True),
        (0, 10**6, False),
        (50_000, 10**6, False),
        (100_000, 10**6, True),
    ],
)
def test_counts_small_and_huge(killed, good, verdict):
    assert over_budget(killed, good, 0.05, 0.95) is verdict
