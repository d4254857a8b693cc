"""A run, with what only a live sidecar knows about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from monitor.core.audit.records import Claim
from monitor.core.run import Run
from monitor.store.runs import Summary


@dataclass(slots=True, eq=False)
class Tracked:
    run: Run
    path: Path
    guarantee: str = ""  # its policy's calibration id
    updated: float = 0.0  # when it last did something, by the wall clock
    live_at: float | None = None  # the same, by the monotonic one; None while all is history
    behind: bool = False  # its transcript has more to read
    # What was counted before, so that reading a transcript again counts nothing twice.
    counted_turns: int = 0
    counted_tokens: int = 0
    counted_end: bool = False
    counted_outside: bool = False
    alerted: bool = False  # an alert about its wandering is open
    condemned_for: str = ""
    stopping: bool = False
    withheld_at: float | None = None
    withheld_for: str = ""
    ordered_by: str | None = None  # who asked for it to be stopped
    # A hook lets a run be told things, and halted without a signal. A task shares its process.
    # One that went on after a halt has "ignored" it, and gets a signal the next time.
    hook: Literal["agent", "task", "ignored"] | None = None
    latest_claims: tuple[Claim, ...] = ()  # since its last call
    advice: str | None = None

    @property
    def active(self) -> bool:
        return self.live_at is not None and not self.run.over and self.run.ladder.phase != "stopped"

    @property
    def task(self) -> str | None:
        """What tells one agent's work from another's. None if no process is its own."""
        facts = self.run.facts
        return None if facts.agent or self.hook == "task" else facts.session or facts.path

    @property
    def shown_path(self) -> str:
        return shown(self.path)

    def summary(self) -> Summary:
        run, facts, policy = self.run, self.run.facts, self.run.policy
        covered = not facts.agent and not run.why_outside()
        return Summary(
            id=run.id,
            path=self.shown_path,
            number=run.number,
            format=facts.format,
            session=facts.session,
            cwd=facts.cwd,
            model=facts.model,
            subagent=bool(facts.agent),
            interactive=facts.interactive,
            policy=policy.name,
            calibration=self.guarantee if covered else "",
            thresholds=(policy.tier2.threshold, policy.tier3.threshold),
            windows=run.windows,
            turns=run.turn,
            tokens=run.tokens,
            ended=run.ended,
            closed=run.closed,
            waiting=run.waiting,
            score=run.score,
            peak=run.peak,
            crossed=run.crossed,
            wandered=run.wandered,
            reading=run.tracker.reading(),
            ladder=run.ladder,
            updated=self.updated,
        )


def shown(path: Path) -> str:
    """A path as text that JSON and SQLite accept, even if its name is not UTF-8."""
    return str(path).encode(errors="backslashreplace").decode()
