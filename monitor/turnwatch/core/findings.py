"""Defines what the pipeline can find in a transcript."""

from typing import Literal

from msgspec import Struct

from turnwatch.core.account.responses import Response
from turnwatch.core.events import Skipped
from turnwatch.core.records import Alarm, Breach, ClaimJudged, CommandRan
from turnwatch.core.run import Run
from turnwatch.core.signals.reading import Reading

Cause = Literal["wandering", "claim", "scope", "silence"]


class Look(Struct, frozen=True):
    """Records one moment at which the policy scored a run."""

    run: str
    number: int
    reading: Reading
    score: float | None


class Trigger(Struct, frozen=True):
    """A tier's rule holds. The lifecycle decides whether the tier then acts."""

    tier: int
    rule: str
    reason: str
    score: float | None = None
    threshold: float | None = None


class Triggered(Struct, frozen=True):
    run: Run
    cause: Cause
    triggers: tuple[Trigger, ...]  # lowest tier first
    evidence: tuple[str, ...]
    same_as: str = ""  # identifies the claim, which another transcript may repeat
    history: bool = False  # the record is not new, which only a sidecar can know


class Closed(Struct, frozen=True):
    """Gives the final state of a run. No more findings about it follow."""

    run: Run


Finding = CommandRan | ClaimJudged | Alarm | Breach | Look | Triggered | Closed | Skipped | Response
