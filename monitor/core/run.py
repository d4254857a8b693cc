"""One run: its signals, and where it stands with the policy."""

from msgspec import Struct

from monitor.core.events import Call, End, Ending, Event, Probe, Prose, Result, Turn, Usage, Waiting
from monitor.core.policy.coverage import why_outside
from monitor.core.policy.ladder import Ladder
from monitor.core.policy.rules import holds
from monitor.core.policy.schema import Policy
from monitor.core.signals.reading import Reading
from monitor.core.signals.score import score
from monitor.core.signals.tracker import Tracker


class Facts(Struct, kw_only=True):
    """What a transcript has said about one of its agents."""

    path: str
    format: str
    agent: str = ""  # empty for the root agent
    session: str | None = None
    cwd: str | None = None
    model: str = ""
    interactive: bool | None = None
    shared: bool | None = None


class Run:
    def __init__(self, id: str, number: int, facts: Facts, policy: Policy, ladder: Ladder) -> None:
        self.id = id
        self.number = number
        self.facts = facts
        self.policy = policy
        self.ladder = ladder
        self.windows = policy.signals
        self.tracker = Tracker(policy.signals)
        self.models: set[str] = set()
        self.turn = 0
        self.tokens = 0
        self.ended: Ending | None = None
        self.closed = False  # a later run has begun, so this one cannot resume
        self.waiting = False
        self.calling = False  # the turn has made a call, so it is not the final reply
        self._called_before = False  # in the turn before
        self.unreadable_turn: int | None = None
        self.unseen = False  # it has changed since the last look
        self.looks = 0
        self.score: float | None = None
        self.peak: float | None = None
        self.crossed = False  # Tier 3 would have stopped it, at some look

    def feed(self, event: Event) -> None:
        self.tracker.feed(event)
        match event:
            case Turn():
                self.turn += 1
                self._called_before = self.calling
                self.ended, self.waiting, self.calling, self.unseen = None, False, False, True
            case Result():
                self.waiting, self.unseen = False, True
            case Call():
                self.waiting |= event.kind == "ask"
                self.calling = self.unseen = True
            case Prose() | Probe():
                self.unseen = True
            case Usage():
                self.tokens += event.input_tokens + event.output_tokens
            case Waiting():
                self.waiting = True
            case End():
                self.ended, self.waiting = event.reason, False

    def look(self) -> Reading:
        reading = self.tracker.reading()
        self.models.add(self.facts.model)
        self.unseen = False
        self.looks += 1
        self.score = score(reading, self.policy.weights)
        if self.score is not None and (self.peak is None or self.score > self.peak):
            self.peak = self.score
        return reading

    @property
    def over(self) -> bool:
        return self.closed or self.ended is not None

    @property
    def may_have_replied(self) -> bool:
        """Its work gave way to words. Many formats do not mark a final reply as one."""
        return self._called_before and not self.calling

    @property
    def wandered(self) -> bool | None:
        """The paper's v1 as a verdict on a run that has ended."""
        if self.ended is None:
            return None
        finished = self.ended == "finished"
        return holds("completion_language", self.tracker.reading(), self.policy.rules, finished)

    def why_outside(self) -> str | None:
        """Why the policy's calibration does not speak for this run."""
        if self.windows != self.policy.signals:
            return "the policy's windows changed during the run"
        return why_outside(self.policy, self.facts.format, self.models)

    def why_protected(self) -> str | None:
        """What forbids stopping the run, even on a person's order."""
        allowed = self.policy.tier3
        if self.facts.agent:
            return "it is a subagent, and only its root run can condemn the process"
        if self.facts.interactive and not allowed.stop_interactive:
            return "the session is interactive"
        if self.facts.shared and not allowed.stop_shared:
            return "its process serves other tasks too"
        return None

    def why_immune(self) -> str | None:
        """What in its transcript forbids the policy to stop the run now."""
        if protected := self.why_protected():
            return protected
        if self.waiting:
            return "it is waiting for a person"
        unreadable = self.unreadable_turn
        if unreadable is not None and self.turn - unreadable < self.windows.entropy_window:
            return f"a record of turn {unreadable} was unreadable"
        return self.why_outside()
