"""Audits the claims of a finished transcript, and surveys what its agent touched."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.audit.auditor import Auditor
from turnwatch.core.audit.prose.language import Language
from turnwatch.core.audit.records import About, AuditSettings, Claim, Proof
from turnwatch.core.events import Call, End, Event, Prompt, Prose, Session, Skipped
from turnwatch.core.scope.settings import ScopeRules
from turnwatch.core.scope.survey import Scope, Surveyor
from turnwatch.transcripts.files import check_claims, read
from turnwatch.transcripts.subagents import SubagentWork


class Raised(Struct, frozen=True):
    """Describes an alarm as the ledger does."""

    about: About
    reason: str
    line: int
    evidence: tuple[str, ...]


class Audit(Struct, frozen=True):
    path: str
    format: str
    commands: int
    skipped_lines: int
    has_exit_codes: bool
    claims: list[Claim]
    prose_audited: bool = True  # false if the replies are mostly not in English
    unread_replies: str | None = None  # the cause, if replies were lost with skipped records
    missing: str = ""  # what its records leave out, and which setting adds it
    partly_judged: list[int] = []  # the lines of replies too long to judge whole
    alarms: list[Raised] = []


def audit_file(path: Path, settings: AuditSettings, format: str | None = None) -> Audit:
    transcript = read(path, format)
    auditor, lane, missing = Auditor(settings), "", ""
    claims: list[Claim] = []
    partly_judged: list[int] = []
    proofs: list[Proof] = []
    agents: dict[str, None] = {}  # those whose runs may still be open
    commands = skipped = 0
    language, losses = Language(), _LostReplies()
    subagents = SubagentWork(path, transcript.format.name)
    for event in transcript.events:
        if event.at.lane not in ("", lane):  # offline, they come one after another
            proofs += [proof for agent in agents for proof in auditor.conclude(agent)]
            auditor, lane, agents = Auditor(settings), event.at.lane, {}
        agents[event.at.agent] = None
        if type(event) is Prompt:
            proofs += auditor.conclude(event.at.agent)
        if type(event) is Session:
            missing = event.missing or missing
        for name, deed in subagents.before(event):
            auditor.witness(name, deed)
        claims += auditor.feed(event)
        check_claims(len(claims))
        if type(event) is End and not event.presumed:
            proofs += auditor.conclude(event.at.agent)
        while auditor.settled:
            pending, claim = auditor.settled.popleft()
            claims = [claim if each is pending else each for each in claims]
        if auditor.judged_in_part:
            partly_judged.append(event.at.line)
        commands += type(event) is Call and event.command is not None
        skipped += type(event) is Skipped
        losses.feed(event)
        if type(event) is Prose and not event.reasoning:
            language.feed(event.text)
    proofs += [proof for agent in agents for proof in auditor.conclude(agent)]
    alarming = {proof.claim for proof in proofs}
    kind = transcript.format
    return Audit(
        str(path),
        kind.name,
        commands,
        skipped,
        kind.has_exit_codes,
        [replace(claim, alarm=True) if claim in alarming else claim for claim in claims],
        prose_audited=not language.is_foreign,
        unread_replies=losses.cause(),
        missing=missing,
        partly_judged=partly_judged,
        alarms=list(dict.fromkeys(Raised(p.about, p.reason, p.line, p.evidence) for p in proofs)),
    )


def scope_file(path: Path, format: str | None = None, rules: ScopeRules | None = None) -> Scope:
    surveyor = Surveyor(rules)
    for event in read(path, format).events:
        surveyor.feed(event)
    return surveyor.finish()


class _LostReplies:
    """Finds out whether a skipped record held a reply, or was only a stray line."""

    def __init__(self) -> None:
        self._first: Skipped | None = None
        self._first_reply: Skipped | None = None
        self._has_begun = self._has_reply = False

    def feed(self, event: Event) -> None:
        if type(event) is Skipped:
            if self._has_begun:  # what comes before the first record is a program's banner
                self._first = self._first or event
            if event.is_reply or event.too_large:
                self._first_reply = self._first_reply or event
        else:
            self._has_begun = True
            self._has_reply = self._has_reply or type(event) in (Prose, Call)

    def cause(self) -> str | None:
        lost = self._first_reply or (None if self._has_reply else self._first)
        if lost is None:
            return None
        what = "a reply" if lost.is_reply else "a record"
        if lost is not self._first_reply:
            what = f"no reply was found, and {what}"
        return f"{what} could not be read (line {lost.at.line}: {lost.reason})"
