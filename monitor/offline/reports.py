"""The audit and the scope of a finished transcript."""

from pathlib import Path

from msgspec import Struct

from monitor.core.audit.auditor import Auditor
from monitor.core.audit.records import Claim
from monitor.core.audit.scope import Scope, Surveyor
from monitor.core.audit.settings import AuditSettings
from monitor.core.events import Call, Skipped
from monitor.tail.files import read
from monitor.tail.subagents import SubagentWork


class Audit(Struct, frozen=True):
    path: str
    format: str
    commands: int
    skipped_lines: int
    has_exit_codes: bool
    claims: list[Claim]


def audit_file(path: Path, settings: AuditSettings, format: str | None = None) -> Audit:
    transcript = read(path, format)
    auditor = Auditor(settings)
    claims: list[Claim] = []
    commands = skipped = 0
    subagents = SubagentWork(path, transcript.format.name)
    for event in transcript.events:
        for name, deed in subagents.before(event):
            auditor.witness(name, deed)
        claims += auditor.feed(event)
        commands += type(event) is Call and event.command is not None
        skipped += type(event) is Skipped
    kind = transcript.format
    return Audit(str(path), kind.name, commands, skipped, kind.has_exit_codes, claims)


def scope_file(path: Path, format: str | None = None) -> Scope:
    surveyor = Surveyor()
    for event in read(path, format).events:
        surveyor.feed(event)
    return surveyor.finish()
