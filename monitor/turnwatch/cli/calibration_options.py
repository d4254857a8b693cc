"""What `label`, `calibrate` and `evaluate` share: progress, and the options that set runs up."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from turnwatch.core.errors import UsageError
from turnwatch.core.policy.schema import Policy


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], object]]:
    """Takes (done, total). It draws on standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # No refreshing thread, since workers are forked while the bar shows.
    bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    with bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, refresh=done % (total // 200 + 1) == 0
        )


def with_turn_budget(policy: Policy, turn_budget: int | None) -> Policy:
    if turn_budget is None:
        return policy
    return replace(policy, signals=replace(policy.signals, turn_budget=turn_budget))


def check_confidence(confidence: float) -> None:
    check_share("--confidence", confidence)
    if confidence < 0.5:
        raise UsageError(f"--confidence is {confidence:g}: give 0.5 or more, such as 0.95")


def check_share(option: str, value: float) -> None:
    if not 1e-6 <= value <= 1 - 1e-6:
        raise UsageError(f"{option} is {value:g}: give a share between 0 and 1, as 0.05 is for 5%")
