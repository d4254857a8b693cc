"""Pairing the calls in a Codex rollout with their outputs and with the events that end them."""

from collections.abc import Iterator

from monitor.core.events import Call, Event, Origin, Result
from monitor.core.formats.base import Record
from monitor.core.formats.codex_output import outcome_of
from monitor.core.formats.codex_script import tool_calls
from monitor.core.formats.content import Recent, T
from monitor.core.formats.fields import integer, string, table
from monitor.core.formats.jobs import Jobs, Reported, exited
from monitor.core.formats.tools import make_call, shell_text


class _Few(Recent[T]):
    LIMIT = 256  # entries hold whole arguments and outputs, and are searched


def script_calls(at: Origin, id: str, script: str) -> list[Call]:
    """The calls that a script makes. One whose arguments are computed is opaque."""
    calls = []
    for number, (name, given) in enumerate(list(tool_calls(script)) or [("exec", None)]):
        call = make_call(at, f"{id}/{number}" if number else id, name, given)
        if call.kind != "inert" and (not given or call.kind == "unknown"):
            call = Call(at, call.id, name, "unknown", {"input": script})
        calls.append(call)
    return calls


class Calls:
    """In code mode one call is a script, which stands here for the calls that it makes."""

    def __init__(self) -> None:
        self.ends_are_recorded = False
        self._jobs = Jobs()
        self._open: Recent[Call] = _Few()
        self._early: Recent[Reported] = _Few()  # ends that came before the call's output
        self._scripts: Recent[list[str]] = _Few()
        self._scripted: Recent[Call] = _Few()  # those calls of scripts that have not ended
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
            outcome = Reported("refused", output)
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
        outcome = Reported("ok" if succeeded else "failed", string(event.get("stdout")))
        if event.get("status") == "declined":
            outcome = Reported("refused")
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

    def _script_ran(self, ran: Call, outcome: Reported) -> Iterator[Event]:
        """These events have ids of their own, so they are matched by what they did."""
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

    def _script_output(self, at: Origin, ids: list[str], script: Reported) -> Iterator[Event]:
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
