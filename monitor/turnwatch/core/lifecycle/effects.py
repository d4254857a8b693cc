"""Lists what a step asks of the sidecar, which does it once the new state is saved."""

from msgspec import Struct

from turnwatch.core.lifecycle.state import State, Tie
from turnwatch.core.records import Decision, OrderGiven, Stop, Told


class Resolve(Struct, frozen=True):
    """End the run's open alerts."""

    id: str
    how: str


class Examine(Struct, frozen=True):
    """Look for its process, then read its transcript to the end. The answer is `Examined`."""


class AskGrant(Struct, frozen=True):
    """Take one of the hour's stops. The answer is `GrantAnswered`."""


class Signal(Struct, frozen=True):
    """Record the freeze, give `Examined` again, and go on only if the attempt is "signalling"."""

    process: Tie | None  # None is `run`'s own child, which a cap stops without a second look


class Sweep(Struct, frozen=True):
    """It was halted by its hook: once its process has gone, end what that left running."""


class Halt(Struct, frozen=True):
    """Tell the agent's hook that the agent must stop."""

    reason: str


class Refuse(Struct, frozen=True):
    """Tell the person why their order is not taken."""

    why: str


Work = Examine | AskGrant | Signal | Sweep
Effect = Decision | Stop | OrderGiven | Told | Resolve | Work | Halt | Refuse
Move = tuple[State, list[Effect]]
