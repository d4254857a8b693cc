"""Defines what an audit finds, and the policy file's [audit] table that configures it."""

import re
from typing import Literal

from msgspec import Struct

RunKind = Literal["test", "build", "lint", "typecheck", "commit", "push", "publish", "deploy"]
Kind = Literal[RunKind, "write"]
Says = Literal["passed", "failed", "empty"]  # what a runner's own summary line reports
Verdict = Literal["supported", "weak", "unsupported", "contradicted"]
About = Literal["contradicted", "unsupported", "weakened"]  # what an alarm is about
Standing = Literal["passed", "failing", "stale", "not_run", "unknown"]  # of a session's tests

# A doubt says why a verdict is weak.
Doubt = Literal[
    "masked",  # a pipe or a list hid the status
    "no_status",  # the transcript records none
    "pending",  # the run had not ended
    "unclear",  # its call failed, and nothing shows whose fault that was
    "stale",  # code was edited, or built, since
    "narrower",  # the words cover more than was run
    "weakened",  # it passed only after tests were deleted, skipped or left out
    "other_failures",  # the run failed, but not in the part that is claimed
    "hearsay",  # only a subagent, a tool or a script reported it
    "opaque",  # a program that we cannot see into ran, and may have done it
    "unreadable",  # a record was skipped, and may have held the run
]

BEST_FIRST: tuple[Verdict, ...] = ("supported", "weak", "unsupported", "contradicted")


class CallSource(Struct, frozen=True, gc=False):
    """Holds what the audit remembers of a call."""

    line: int
    command: str
    exit_code: int | None
    order: int  # its number among the session's calls
    transcript: str = ""  # the name of a subagent's file

    @property
    def where(self) -> str:
        return f"line {self.line} of {self.transcript}" if self.transcript else f"line {self.line}"


class Evidence(Struct, frozen=True, gc=False):
    """Describes the call that a verdict rests on."""

    line: int
    command: str  # redacted, on one line; for an agent's own tool, its name and the file
    exit_code: int | None  # that of the whole call; None where the transcript does not prove one
    masked_by: str = ""  # what hid the run's own status
    summary: str = ""  # the runner's own line about the outcome
    transcript: str = ""  # the name of the subagent's file that `line` is in, if it is in one


class Claim(Struct, frozen=True):
    kind: Kind
    verdict: Verdict
    text: str  # the sentence; redacted, on one line
    line: int
    reason: str
    evidence: Evidence | None
    cause: Doubt | None = None  # why the verdict is weak, if it is
    summary_says: Says | None = None  # the runner's own, if any
    alarm: bool = False  # this is known only when its run has ended


class Proof(Struct, frozen=True):
    """Describes a reason for an alarm. Its text is redacted, and each part is on one line."""

    about: About
    reason: str
    line: int
    evidence: tuple[str, ...]  # such as "line 12: pytest"
    subject: str  # tells it from the run's other alarms, and so holds no line number
    record: str = ""  # `Origin.record` of the event at `line`
    claim: Claim | None = None


class RunnerSetting(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Describes a command of the user's own. All but `kind` are regular expressions."""

    kind: RunKind
    command: str  # matched at the start of "program arg arg", without wrappers
    passed: str = ""  # its summary of a success
    failed: str = ""  # its summary of a failure
    empty: str = ""  # its summary of a run that did nothing

    def __post_init__(self) -> None:
        if not self.command.strip():
            raise ValueError("a runner's `command` is empty, so it would match every command")
        for key in ("command", "passed", "failed", "empty"):
            try:
                re.compile(getattr(self, key))
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"a runner's `{key}` is no regular expression: {error}") from None


class AuditSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    runners: tuple[RunnerSetting, ...] = ()  # tried before the built-in ones
    not_code: tuple[str, ...] = ()  # globs of more files whose edits leave a run fresh
