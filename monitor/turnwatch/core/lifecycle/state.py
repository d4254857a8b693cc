"""All that the lifecycle remembers of one run. It is frozen, and saved whole."""

from typing import Literal

from msgspec import Struct

from turnwatch.core.account.meter import holder_of
from turnwatch.core.findings import Cause
from turnwatch.core.policy.schema import Caps, Enforcement, Escalation
from turnwatch.core.run import Run

QUIET_SECONDS = 900  # after this, a run without an end is no longer shown as active
FOR_EVER = 1e18  # a time that never comes; JSON cannot carry infinity

Phase = Literal["watching", "escalated", "condemned", "stopped", "spared"]
Act = Literal["flag", "escalate", "withhold", "condemn"]
Attempt = Literal[
    "examining",  # its process is being looked for
    "asking",  # for one of the hour's stops
    "preparing",  # the freeze is being recorded, after which it is examined once more
    "signalling",
]
Hook = Literal[
    "agent",  # it asks us at each tool call, so it can be told things, and halted
    "task",  # the same, but its process serves other tasks and is never signalled
    "ignored",  # it went on after a halt
]


class Terms(Struct, frozen=True, kw_only=True):
    """What the run's policy and the sidecar's options allow now."""

    owner: str = ""  # `watch` and `run` can follow one run at once, each under its own policy
    enforce: bool = False
    unarmed: str | None = None  # why the policy may stop nothing
    guarantee: str = ""  # the id of its calibration
    setup: str = ""  # a digest of what Tier 3 judges by
    tier2: Escalation = Escalation()
    tier3: Enforcement = Enforcement()
    caps: Caps = Caps()
    # Any sidecar of the state folder may report the run to a collector, and goes by these.
    share_text: bool = False
    task: str | None = None  # TURNWATCH_TASK; None where an earlier release did not record it
    launch: str = ""  # of `run`, each of which is an attempt at that task


class Order(Struct, frozen=True):
    """An order to stop, which no budget covers."""

    by: str  # a person, or the name of a cap
    reason: str
    given_at: float
    cap: bool = False
    at_once: bool = False  # the cap is an option of `run`, and ends its own child
    outlasts_run: bool = False  # its session answers prompt after prompt beyond a cap


class Tie(Struct, frozen=True, kw_only=True):
    """The process behind a run."""

    pid: int
    started: str  # with the pid, it names this process and no other
    since: float  # only a record that was written after this shows that the run is its work
    interactive: bool = False
    waiting: bool = False  # at a prompt that the transcript does not show


class State(Struct, frozen=True, kw_only=True):
    run: Run
    terms: Terms = Terms()
    updated: float = 0.0  # when its latest record was written
    heard_at: float | None = None  # when a live record was last read; None while all is history
    seconds_at_work: float = 0.0  # between live records, by our clock

    # Its standing in the test of the budget.
    exempt: bool = False  # chosen at random to be only observed
    calibration: str = ""  # the guarantee that covers it, if one does
    crossed: bool = False  # Tier 3 would have stopped it, at some look
    nudged: bool = False

    phase: Phase = "watching"
    episode: int = 1
    acted: tuple[tuple[Act, Cause], ...] = ()  # in this episode
    quiet_until: int = 0  # no tier acts on wandering up to this turn
    alert_open: bool = False

    over_cap_turn: int | None = None  # the one in which its session passed a cap
    caps_told: tuple[str, ...] = ()

    hook: Hook | None = None
    advice: str | None = None  # a nudge that waits for the next hook
    handed_back: bool = False

    deadline: float | None = None  # when the policy is to stop it
    loop_deadline: float | None = None  # the same, kept for the next run if this one ends first
    reason: str = ""  # why it is condemned, or was stopped
    order: Order | None = None
    attempt: Attempt | None = None
    granted: bool = False  # it has one of the hour's stops
    grant_refusal: str | None = None  # the latest
    tie: Tie | None = None
    examined_at: float | None = None
    withheld: str | None = None  # why the last attempt came to nothing
    withheld_at: float | None = None
    stopped_at: float | None = None
    stopped_by: str = ""

    @property
    def unfinished(self) -> bool:
        return not self.run.over and self.phase != "stopped"

    @property
    def is_stoppable(self) -> bool:
        outlasts = self.order is not None and self.order.outlasts_run
        return self.unfinished or (outlasts and self.phase != "stopped")

    @property
    def is_from_spans_of_others(self) -> bool:
        """Only `run` knows which process its spans come from."""
        return self.run.format == "otlp" and self.terms.owner == "watch"

    @property
    def is_posted(self) -> bool:
        """Anyone who reaches a port can make one up, so it has no bearing on any other session."""
        return self.hook == "task" or self.is_from_spans_of_others

    @property
    def session(self) -> str:
        """What its spending counts towards."""
        return holder_of(self.run, is_posted=self.is_posted).session

    @property
    def stop_pending(self) -> bool:
        return self.order is not None or self.deadline is not None

    @property
    def active_until(self) -> float | None:
        """The run counts as active before this time, which is None once it is over."""
        if not self.unfinished:
            return None
        is_due = self.stop_pending and not self.withheld
        return FOR_EVER if is_due else self.updated + QUIET_SECONDS

    def is_active(self, now: float) -> bool:
        return (until := self.active_until) is not None and now < until

    @property
    def wandered(self) -> bool:
        """It passed Tier 2's threshold or Tier 3's rules, or ended as the paper's v1 describes."""
        peak, threshold = self.run.peak, self.run.thresholds[0]
        escalating = peak is not None and threshold is not None and peak > threshold
        return escalating or self.crossed or bool(self.run.paper_verdict)
