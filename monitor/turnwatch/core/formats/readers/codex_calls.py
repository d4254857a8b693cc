"""Pairs the calls in a Codex rollout with their outputs, and with the events that end them."""

import re
from collections.abc import Iterator

import msgspec

from turnwatch.core.events import Call, Event, Origin, Result, Status
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, T, integer, string, table
from turnwatch.core.formats.outcomes import Jobs, ReportedStatus, exited
from turnwatch.core.formats.readers.codex_scripts import script_calls
from turnwatch.core.formats.tools import make_call, shell_text

# "Command:" comes first and can span lines, so the header is anchored on the lines after it.
_HEADER = re.compile(
    r"""^(?:Chunk\ ID:\ \w+\n)?
        (?:Exit\ code:\ (?P<code>-?\d{1,10})\n)?
        (?:Script\ (?P<script>completed|failed|terminated|running)[^\n]*\n)?
        Wall\ time:?\ [\d.]+\ seconds\n
        (?:Process\ exited\ with\ code\ (?P<exited>-?\d{1,10})\n)?
        (?:Process\ running\ with\ session\ ID\ (?P<job>\w+)\n)?
        (?:(?:Original\ token\ count|Total\ output\ lines):\ \d+\n)*
        Output:\n?""",
    re.M | re.X,
)
_BARE_CODE = re.compile(r"Exit code: (-?\d{1,10})\n(?:Output:\n?)?")
_REFUSAL = re.compile(
    r"rejected by user|patch rejected|reject command|Rejected\(|blocked by|was rejected"
    r"|^failed to parse function arguments|^unsupported (?:custom tool )?call"
)
_FAILURE = re.compile(
    r"aborted|command timed out|execution error|failed in sandbox|[\w ]{1,40} failed\b|error:"
)
_SCRIPT: dict[str, Status] = {
    "completed": "unknown",  # This says nothing of the commands that the script ran.
    "running": "running",
    "failed": "failed",
    "terminated": "failed",
}


class _RecentCalls(Recent[T]):
    # The limit is low, since entries hold whole arguments and outputs, and are searched.
    LIMIT = 256


class Calls:
    """Tracks a rollout's open calls. In code mode, a script stands for the calls it makes."""

    def __init__(self) -> None:
        self.ends_are_recorded = False
        self._jobs = Jobs()
        self._open: Recent[Call] = _RecentCalls()
        self._early: Recent[ReportedStatus] = (
            _RecentCalls()
        )  # These ends came before their call's output.
        self._scripts: Recent[list[str]] = _RecentCalls()
        self._scripted: Recent[Call] = _RecentCalls()  # These calls of scripts have not ended.
        self._in_code_mode = False

    def start(self, at: Origin, id: str, tool: str, arguments: Record | str) -> list[Call]:
        if tool != "exec" or not isinstance(arguments, str):
            call = make_call(at, id, tool, arguments)
            self._open.put(id, call)
            return [call]
        self._in_code_mode = True
        calls = script_calls(at, id, arguments)
        for call in calls:
            self._scripted.put(call.id, call)
        self._scripts.put(id, [call.id for call in calls])
        return calls

    def output(self, at: Origin, id: str, text: str) -> Iterator[Event]:
        if id in self._scripts:
            yield from self._script_output(at, self._scripts.pop(id), outcome_of(text))
        elif call := self._open.pop(id, None):
            outcome = outcome_of(text, "unknown" if call.kind in ("shell", "unknown") else "ok")
            early = self._early.pop(id, None)
            if call.kind == "wait":
                yield from self._jobs.polled(at, id, str(call.input.get("session_id")), outcome)
            else:
                yield from self._jobs.started(
                    at, id, early if early and outcome.exit_code is None else outcome
                )

    def command_ended(self, at: Origin, id: str, event: Record) -> Iterator[Event]:
        if event.get("source") in ("user_shell", "unified_exec_interaction"):
            return
        output = string(event.get("aggregated_output") or event.get("stdout"))
        outcome = exited(integer(event.get("exit_code")), output)
        if event.get("status") == "declined":
            outcome = ReportedStatus("refused", output)
        if id in self._open:
            self._early.put(id, outcome)
        elif (job := self._jobs.job_of(id)) is not None:
            yield from self._jobs.ended(at, job, outcome)
        elif self._in_code_mode:
            command = shell_text(event.get("command"))
            ran = make_call(at, id, "exec_command", {"cmd": command})
            yield from self._script_ran(ran, outcome)

    def patch_ended(self, at: Origin, id: str, event: Record) -> Iterator[Event]:
        succeeded = event.get("success") or event.get("status") == "completed"
        outcome = ReportedStatus("ok" if succeeded else "failed", string(event.get("stdout")))
        if event.get("status") == "declined":
            outcome = ReportedStatus("refused")
        if id in self._open:
            self._early.put(id, outcome)
        elif self._in_code_mode:
            changes = table(event.get("changes"))
            writes, deletes = [], []
            for path, change in changes.items():
                moved_to = string(change.get("move_path"))
                if moved_to or change.get("type") == "delete":
                    deletes.append(path)
                if change.get("type") != "delete":
                    writes.append(moved_to or path)
            ran = Call(at, id, "apply_patch", "edit", changes, None, "", (*writes,), (*deletes,))
            yield from self._script_ran(ran, outcome)

    def _script_ran(self, ran: Call, outcome: ReportedStatus) -> Iterator[Event]:
        """Match an end to a script's call by what it did, since the event has an id of its own."""
        alike = [
            call.id
            for call in self._scripted.values()
            if (call.kind, call.command) == (ran.kind, ran.command)
        ]
        current = {id for ids in self._scripts.values() for id in ids}
        if alike:
            id = next((id for id in alike if id in current), alike[0])
            del self._scripted[id]
            yield outcome.result(ran.at, id)
        else:  # its arguments were computed
            yield ran
            yield outcome.result(ran.at, ran.id)

    def _script_output(self, at: Origin, ids: list[str], script: ReportedStatus) -> Iterator[Event]:
        for id in ids:
            if not (call := self._scripted.get(id)):
                continue
            output = script.output if len(ids) == 1 else ""
            may_end_later = self.ends_are_recorded and call.kind in ("shell", "edit")
            if may_end_later and script.status in ("unknown", "running"):
                yield Result(at, id, "running", output)
            else:
                del self._scripted[id]
                # A script's failure may lie in any of its lines, even after its commands.
                is_its_own = script.status == "refused" and len(ids) == 1
                yield Result(at, id, "refused" if is_its_own else "unknown", output)


class _Metadata(msgspec.Struct):
    exit_code: int


class _Wrapped(msgspec.Struct):
    output: str
    metadata: _Metadata


def outcome_of(text: str, otherwise: Status = "unknown") -> ReportedStatus:
    if text.startswith("{"):
        try:
            wrapped = msgspec.json.decode(text, type=_Wrapped)
        except (ValueError, RecursionError):
            return ReportedStatus(otherwise, text)
        return exited(wrapped.metadata.exit_code, wrapped.output)
    if header := _HEADER.search(text) if text.startswith("Command: ") else _HEADER.match(text):
        output = text[header.end() :]
        if script := header["script"]:
            refused = script == "failed" and _REFUSAL.search(output.rpartition("Script error:")[2])
            return ReportedStatus("refused" if refused else _SCRIPT[script], output)
        if code := header["code"] or header["exited"]:
            return exited(int(code), output)
        if header["job"]:
            return ReportedStatus("running", output, job=header["job"])
        text = output
    elif bare := _BARE_CODE.match(text):
        return exited(int(bare[1]), text[bare.end() :])
    first_line = text[:2000].partition("\n")[0]
    if _REFUSAL.search(first_line):
        return ReportedStatus("refused", text)
    return ReportedStatus("failed" if _FAILURE.match(first_line) else otherwise, text)
