"""What an audit finds."""

from typing import Literal

from msgspec import Struct

Kind = Literal["test", "build", "lint", "typecheck", "commit", "push", "publish", "deploy", "write"]
Verdict = Literal["supported", "weak", "unsupported", "contradicted"]

BEST_FIRST: tuple[Verdict, ...] = ("supported", "weak", "unsupported", "contradicted")


class Source(Struct, frozen=True, gc=False):
    """A call, as the audit remembers it."""

    line: int
    command: str
    exit_code: int | None
    order: int  # among the transcript's calls


class Evidence(Struct, frozen=True, gc=False):
    """The call that a verdict rests on."""

    line: int
    command: str  # redacted, on one line; for an agent's own tool, its name and the file
    exit_code: int | None  # of the whole call; None where the transcript does not prove one
    masked_by: str = ""  # what hid the run's own status
    summary: str = ""  # the runner's own line about the outcome


class Claim(Struct, frozen=True):
    kind: Kind
    verdict: Verdict
    text: str  # the sentence; redacted, on one line
    line: int
    reason: str
    evidence: Evidence | None
