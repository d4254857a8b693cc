"""Puts a transcript's events through the core, in the same way live and offline."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from turnwatch.core.account.meter import Provenance
from turnwatch.core.audit.records import Claim
from turnwatch.core.events import Event
from turnwatch.core.findings import Finding
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.policy.schema import Policy
from turnwatch.transcripts.stamps import made_at
from turnwatch.transcripts.subagents import SubagentWork


class FilePipeline(Pipeline):
    """The core's pipeline, together with what only the disk can tell about a transcript.

    It knows when the file was made, which decides who is billed for shared history. Before each
    event, it shows the audit what the session's subagents had done by then in their own files.
    Snapshots pickle it, so it holds no open file.
    """

    def __init__(
        self,
        path: Path,
        format: str,
        policies: Sequence[Policy] = (),
        *,
        generation: int = 0,
        incarnation: str = "",
        is_posted: bool = False,
        audit: bool = True,
        chain: bool = True,
    ) -> None:
        super().__init__(
            str(path),
            format,
            policies,
            generation=generation,
            real_path=os.path.realpath(path),
            audit=audit,
            chain=chain,
            provenance=Provenance(made=made_at(path), incarnation=incarnation, is_posted=is_posted),
        )
        self.subagents = SubagentWork(path, format)
        self._audits = audit

    def begin_read(self, written: float) -> None:
        """Prepares for newly read events. Those without a time are taken to be from `written`."""
        self.provenance.written = written
        self.subagents.look_again()

    def feed(self, event: Event) -> list[Finding]:
        if self._audits:
            self.witness(self.subagents.before(event))
        return super().feed(event)

    def contradiction(self, last_words: str) -> Claim | None:
        """Judges the root's reply against all that its subagents have done up to now."""
        self.subagents.look_again()
        self.witness(self.subagents.until(math.inf))
        return super().contradiction(last_words)
