"""The budget check in production: a test that may be repeated after every reported outcome."""

import math

# The alternatives that the test bets on: the odds of a false kill, as multiples of the budget's.
ODDS_RATIOS = (1.25, 1.5, 2, 3, 5, 10, 30)


def over_budget(killed: int, good: int, budget: float, confidence: float) -> bool:
    """Whether `killed` of `good` runs shows that the true share is above the budget.

    While the budget holds, each alternative's likelihood ratio is a supermartingale, and so is
    their mean. By Ville's inequality, the chance that this is ever true, however often it is
    asked, is then at most 1 − confidence.
    """
    logs = [
        killed * math.log(ratio) - good * math.log1p(budget * (ratio - 1)) for ratio in ODDS_RATIOS
    ]
    top = max(logs)
    log_evidence = top + math.log(sum(math.exp(log - top) for log in logs) / len(logs))
    return log_evidence >= -math.log1p(-confidence)


def why_over_budget(killed: int, runs: int, basis: str, budget: float) -> str:
    return (
        f"Tier 3 would have stopped {killed} of {runs} {basis} exempt runs, "
        f"against a budget of {budget:.1%}"
    )
