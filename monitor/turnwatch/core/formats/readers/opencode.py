"""Reads the log of updates in OpenCode's store, and the output of `--format json`.

The log only grows. Compaction and `revert` add to it, and what was done stays done.
"""

from collections.abc import Iterator
from typing import NamedTuple

from turnwatch.core.account.prices import served_by
from turnwatch.core.events import Ending, Event, Origin, Result, Skipped, Status
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    Recent,
    amount,
    count,
    counts,
    integer,
    label,
    string,
    table,
)
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.spent import Spent
from turnwatch.core.formats.tools import make_call

_REJECTED = "The user rejected permission"
_DENIED = "The user has specified a rule"
_GOES_ON = ("tool-calls", "unknown", "")

CREATED, MESSAGE, PART = "session.created.1", "message.updated.1", "message.part.updated.1"
UPDATED = "session.updated.1"
_UNTITLED = ("New session - ", "Child session - ")  # A time follows these placeholder titles.
_IDLE = (UPDATED, "session.deleted.1", "message.removed.1", "message.part.removed.1")
_PRINTED = ("step_start", "step_finish", "text", "reasoning", "tool_use", "error")
_KNOWN = (CREATED, MESSAGE, PART, *_IDLE)
_READ = {kind.rpartition(".")[0] for kind in (CREATED, MESSAGE, PART)}


def seconds(milliseconds: object) -> float | None:
    return milliseconds / 1000 if isinstance(milliseconds, int | float) else None


class Parts:
    """Turns the parts of a response into events once, although each is saved at every change."""

    def __init__(self, run: RunPosition) -> None:
        self._run = run
        # The value is False for a call that awaits its result.
        self._settled: Recent[bool] = Recent()
        self._has_called = self._was_rejected = False  # Both apply to the current step.

    def read(self, at: Origin, part: Record, *, is_summary: bool = False) -> Iterator[Event]:
        """Yield a part's new events. A compaction's summary costs tokens, but is not a turn."""
        id, kind = string(part["id"]), part["type"]
        if self._settled.get(id):
            return
        if kind == "step-finish":
            self._settled.put(id, True)
            yield from self._finish(at, part, is_summary)
        elif kind == "tool":
            yield from self._tool(at, id, part)
        elif kind in ("text", "reasoning") and not is_summary:
            times = table(part.get("time"))
            if "end" in times or not times:
                self._settled.put(id, True)
                yield from self._turn(at, part)
                yield from self._run.prose(at, string(part.get("text")), kind == "reasoning")

    def _turn(self, at: Origin, part: Record) -> Iterator[Event]:
        return self._run.turn(at, string(part["messageID"]))

    def _tool(self, at: Origin, id: str, part: Record) -> Iterator[Event]:
        state = table(part["state"])
        # Pruning saves old calls again, however long ago they gave their events.
        if state["status"] == "pending" or "compacted" in table(state.get("time")):
            return
        call = make_call(at, id, string(part["tool"]), state.get("input"))
        if self._settled.get(id) is None:
            self._settled.put(id, False)
            self._has_called = True
            yield from self._turn(at, part)
            yield from self._run.call(call)
        if state["status"] != "running":
            self._settled.put(id, True)
            result = _result(at, id, state, is_shell=call.command is not None)
            self._was_rejected |= result.status == "refused" and _REJECTED in result.output
            yield result

    def _finish(self, at: Origin, part: Record, is_summary: bool) -> Iterator[Event]:
        reason = string(part.get("reason"))
        ending: Ending | None = None
        if self._was_rejected:
            ending = "interrupted"
        elif not (self._has_called or reason in _GOES_ON):  # some providers always say "stop"
            ending = "finished" if reason == "stop" else "error"
        self._has_called = self._was_rejected = False
        if not is_summary:
            yield from self._turn(at, part)
        yield from self._run.spend(at, _spent(part))
        if ending and not is_summary:
            yield from self._run.end(at, ending)


def _ending_of(error: object) -> Ending:
    return "interrupted" if table(error).get("name") == "MessageAbortedError" else "error"


def _result(at: Origin, id: str, state: Record, *, is_shell: bool) -> Result:
    if state["status"] == "error":
        error = string(state.get("error"))
        refused = error.startswith((_REJECTED, _DENIED))
        return Result(at, id, "refused" if refused else "failed", error)
    output, metadata = string(state.get("output")), table(state.get("metadata"))
    code = integer(metadata.get("exit")) if is_shell else None
    status: Status = "ok"
    if state["status"] != "completed" or (is_shell and "exit" not in metadata):
        status = "unknown"
    elif is_shell and code != 0:  # it is null after a timeout or a signal
        status = "failed"
    return Result(at, id, status, output, code)


def _spent(part: Record) -> Spent:
    """Add the cache to a step's input, and reasoning to its output unless that includes it."""
    tokens = counts(part.get("tokens"))
    read, written = count(tokens.get("cache"), "read"), count(tokens.get("cache"), "write")
    sent, output = count(tokens, "input") + read + written, count(tokens, "output")
    if count(tokens, "total") != sent + output:
        output += count(tokens, "reasoning")
    return Spent(sent, output, read, written, cost=amount(part, "cost"))


class PromptRequest(NamedTuple):
    """Holds a prompt, with the facts that show which process was given it."""

    session: str
    folder: str
    time: float
    text: str


def _is_typed(part: Record) -> bool:
    """Whether a part of a user's message is a person's words, and not OpenCode's own."""
    return part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored"))


class _LogReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._parts = Parts(self._run)
        self._roles: Recent[str] = Recent()  # These are kept by the message's id.
        self._agent = ""
        self._copied_before = 0.0  # a fork opens with copies of messages that are older than it
        self._latest = ""  # This is the id of the latest response.

    def read(self, record: Record, line: int) -> Iterator[Event]:
        kind, data = string(record["type"]), table(record["data"])
        if kind == CREATED:
            yield from self._session(line, table(data["info"]))
        elif kind == UPDATED:
            title = label(table(data.get("info")).get("title"))
            if not title.startswith(_UNTITLED):
                yield from self._run.session(Origin(line, agent=self._agent), title=title)
        elif kind == MESSAGE:
            yield from self._message(line, table(data["info"]))
        elif kind == PART:
            part = table(data["part"])
            at = Origin(line, seconds(data.get("time")), self._agent, string(part["id"]))
            yield from self._part(at, part)
        elif kind.rpartition(".")[0] in _READ:
            yield Skipped(Origin(line), f"{kind} is from a newer OpenCode than we can read")

    def _session(self, line: int, info: Record) -> Iterator[Event]:
        id, parent = string(info["id"]), string(info.get("parentID"))
        self._agent = id if parent else ""
        created = seconds(table(info.get("time")).get("created"))
        self._copied_before = created or 0.0
        at = Origin(line, created, self._agent)
        return self._run.session(at, id=id, parent=parent, cwd=string(info.get("directory")))

    def _message(self, line: int, info: Record) -> Iterator[Event]:
        id, times = string(info["id"]), table(info.get("time"))
        created = seconds(times.get("created"))
        at = Origin(line, seconds(times.get("completed")) or created, self._agent)
        if self._roles.get(id) is None:
            if created and created < self._copied_before:
                self._roles.put(id, "told")
                return
            self._copied_before = 0.0
            self._roles.put(id, "summary" if info.get("summary") is True else string(info["role"]))
            if info["role"] == "assistant":
                self._latest = id
                provider = string(info.get("providerID"))
                model = served_by(provider, string(info.get("modelID")))
                yield from self._run.session(at, model=model, provider=provider)
        if info.get("error") and id == self._latest:
            yield from self._run.end(at, _ending_of(info["error"]))

    def _part(self, at: Origin, part: Record) -> Iterator[Event]:
        message = string(part["messageID"])
        role = self._roles.get(message)
        if role == "user" and _is_typed(part):
            self._roles.put(message, "told")
            yield from self._run.prompt(at, string(part.get("text")))
        elif role in ("assistant", "summary"):
            yield from self._parts.read(at, part, is_summary=role == "summary")


class _StreamReader:
    """Reads the stream, which has each finished part once, and neither prompt nor model."""

    def __init__(self) -> None:
        self._run = RunPosition()
        self._parts = Parts(self._run)

    def read(self, record: Record, line: int) -> Iterator[Event]:
        if record.get("type") in _PRINTED:
            at = Origin(line, seconds(record.get("timestamp")))
            yield from self._run.session(at, id=string(record["sessionID"]), interactive=False)
            if record["type"] == "error":
                yield from self._run.end(at, _ending_of(record.get("error")))
            else:
                yield from self._parts.read(at, table(record["part"]))


STORE = Format(
    name="opencode",
    reader=_LogReader,
    owns_record=lambda record: record.get("type") in _KNOWN and "sessionID" in record["data"],
    is_bookkeeping=lambda record: record.get("type") in _KNOWN,
    # Only the stores are listed, since the folder also holds keys, logs and working trees.
    folders=tuple(
        f"{data}/opencode/{store}"
        for store in ("opencode.db", "opencode-*.db", "$OPENCODE_DB")
        for data in ("~/.local/share", "$XDG_DATA_HOME")
    ),
    process="prompt",
    programs=("opencode",),
    resume="opencode --session {session}",
)
STREAM = Format(
    name="opencode-stream",
    reader=_StreamReader,
    owns_record=lambda record: record.get("type") in _PRINTED and "sessionID" in record,
    is_bookkeeping=lambda record: record.get("type") in _PRINTED,
    programs=STORE.programs,
    resume=STORE.resume,
)
