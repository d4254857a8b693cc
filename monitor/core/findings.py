"""What the core finds in a transcript. A finding's key is the same however often it is read."""

import hashlib
from typing import Any, Literal

import msgspec
from msgspec import Struct

from monitor.core.audit.records import Claim
from monitor.core.events import Skipped, Status
from monitor.core.signals.reading import Reading


def digest(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


class CommandRan(Struct, frozen=True):
    key: str
    run: str
    line: int  # of the result; of the call, if it was never answered
    command: str
    status: Status | Literal["unanswered"]
    exit_code: int | None
    output_digest: str
    own_status: bool  # no pipe or list hides a failure from the exit code
    opaque: bool

    def fields(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        del fields["key"]
        return fields


class ClaimJudged(Struct, frozen=True):
    key: str
    run: str
    claim: Claim


class Look(Struct, frozen=True):
    """One time that the policy looked at a run."""

    run: str
    number: int
    reading: Reading
    score: float | None


class Decision(Struct, frozen=True, kw_only=True):
    run: str
    tier: int
    turn: int
    rule: str
    reason: str
    evidence: tuple[str, ...] = ()
    episode: int = 1
    score: float | None = None
    threshold: float | None = None
    held: str | None = None  # why a run that Tier 3 would stop is only escalated
    # Tier 2 has acted in this episode already, so this only adds why the run is not stopped.
    addendum: bool = False

    @property
    def key(self) -> str:
        return digest("decision", self.run, self.episode, self.tier, self.addendum, self.rule)


Finding = CommandRan | ClaimJudged | Look | Decision | Skipped
