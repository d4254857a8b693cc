"""A run's state machine. A tier acts once an episode, and extending a run starts a new one."""

from typing import Literal

from msgspec import Struct

Phase = Literal["watching", "escalated", "condemned", "stopped", "spared"]
Step = Literal["flag", "escalate", "withhold", "condemn", "stop", "spare", "extend"]

_OPEN: dict[Step, Phase] = {
    "condemn": "condemned",
    "stop": "stopped",
    "spare": "spared",
    "extend": "watching",
}
TRANSITIONS: dict[Phase, dict[Step, Phase]] = {
    "watching": {**_OPEN, "flag": "watching", "escalate": "escalated", "withhold": "escalated"},
    "escalated": {**_OPEN, "flag": "escalated", "escalate": "escalated", "withhold": "escalated"},
    "condemned": {**_OPEN, "flag": "condemned", "escalate": "condemned"},
    # A run that goes on after it was stopped is watched again.
    "stopped": {"extend": "watching"},
    # Sparing binds the policy, not the person, who may still change their mind.
    "spared": {"stop": "stopped", "extend": "watching"},
}


class Ladder(Struct):
    phase: Phase = "watching"
    episode: int = 1
    taken: tuple[Step, ...] = ()  # in this episode
    quiet_until: int = 0  # no tier acts up to this turn
    exempt: bool = False  # only observed, to check the budget
    deadline: float | None = None  # when a condemned run is to be stopped
    stopped_at: float | None = None
    nudged: bool = False

    def allows(self, step: Step) -> bool:
        return step in TRANSITIONS[self.phase] and step not in self.taken

    def take(self, step: Step) -> bool:
        """Move on, unless the step is not open from here."""
        if not self.allows(step):
            return False
        self.phase = TRANSITIONS[self.phase][step]
        self.taken += (step,)
        if self.phase != "condemned":
            self.deadline = None
        return True

    def extend(self, until_turn: int) -> None:
        self.phase = TRANSITIONS[self.phase]["extend"]
        self.deadline = None
        self.episode += 1
        self.taken = ()
        self.quiet_until = until_turn
