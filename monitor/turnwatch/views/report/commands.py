"""Suggests the command to run next about a run, quoted so that it can be pasted into a shell."""

import os
import shlex
from pathlib import Path

from msgspec import Struct

from turnwatch.transcripts.opencode_store import file_of
from turnwatch.views.report.records import Concern, RunRecord

_CLAIMS = ("contradicted", "unsupported", "weakened")


class NextCommands(Struct, frozen=True, kw_only=True):
    policy: str  # as it was given
    policy_name: str
    format: str | None
    state: Path
    ascii_only: bool
    in_full: bool  # the report has all that the state folder could add
    collector: str | None = None

    def next(self, record: RunRecord, worst: Concern | None) -> str | None:
        run, kind = record.run, worst.kind if worst else None
        if self.collector:  # the transcript went with its pod
            asked = ("report", run.id, "--collector", self.collector, "--all")
            return None if self.in_full else self._line(*asked)
        is_there = run.path != "-" and os.path.exists(file_of(Path(run.path)))  # noqa: PTH110 (never raises)
        is_live = worst.live if worst else record.watched
        # Replay knows nothing of what a sidecar did, or of a policy that only the sidecar has.
        repeats = kind in _CLAIMS or (kind == "breach" and run.policy == self.policy_name)
        if is_live and not self.in_full and not (is_there and repeats):
            return self._line("report", run.id, "--state", str(self.state), "--all")
        if not is_there:
            return None
        if kind == "breach" and is_live and not repeats:
            return self._on_transcript("scope", run.path, "--all")
        name = "audit" if kind in _CLAIMS else "scope" if kind == "breach" else "replay"
        options = []
        if self.policy != "default" or name == "scope":
            is_file = Path(self.policy).is_file()
            options = ["--policy", str(Path(self.policy).absolute()) if is_file else self.policy]
        return self._on_transcript(name, run.path, *options)

    def _on_transcript(self, name: str, path: str, *options: str) -> str:
        format = ["--format", self.format] if self.format else []
        return self._line(name, str(Path(path).absolute()), *options, *format)

    def _line(self, *words: str) -> str:
        return " ".join(["turnwatch", *map(self._quoted, words)])

    def _quoted(self, word: str) -> str:
        if word.isprintable() and "  " not in word and (word.isascii() or not self.ascii_only):
            return shlex.quote(word)
        # Spelled out byte by byte, so that no terminal or page can alter it.
        spelled = (
            chr(byte) if 32 < byte < 127 and chr(byte) not in "\\'" else f"\\x{byte:02x}"
            for byte in os.fsencode(word)
        )
        return f"$'{''.join(spelled)}'"
