"""OpenCode: the log of updates that its store keeps for each session, and `--format json`.

The log only grows. Compaction and `revert` add to it, and what was done stays done.
"""

from collections.abc import Iterator
from typing import NamedTuple

from monitor.core.account.prices import served_by
from monitor.core.events import Event, Origin, Skipped
from monitor.core.formats.base import Format, Record
from monitor.core.formats.content import Recent
from monitor.core.formats.fields import label, string, table
from monitor.core.formats.opencode_parts import Parts, ending_of, seconds
from monitor.core.formats.progress import Progress

CREATED, MESSAGE, PART = "session.created.1", "message.updated.1", "message.part.updated.1"
UPDATED = "session.updated.1"
_UNTITLED = ("New session - ", "Child session - ")  # and the time
_IDLE = (UPDATED, "session.deleted.1", "message.removed.1", "message.part.removed.1")
_PRINTED = ("step_start", "step_finish", "text", "reasoning", "tool_use", "error")
_KNOWN = (CREATED, MESSAGE, PART, *_IDLE)
_READ = {kind.rpartition(".")[0] for kind in (CREATED, MESSAGE, PART)}


class Request(NamedTuple):
    """A prompt, with what tells which process was given it."""

    session: str
    folder: str
    time: float
    text: str


def _is_typed(part: Record) -> bool:
    """Whether a part of a user's message is a person's words, and not OpenCode's own."""
    return part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored"))


class _LogReader:
    def __init__(self) -> None:
        self._run = Progress()
        self._parts = Parts(self._run)
        self._roles: Recent[str] = Recent()  # by message
        self._agent = ""
        self._copied_before = 0.0  # a fork opens with copies of messages that are older than it
        self._latest = ""  # response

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
            yield from self._run.end(at, ending_of(info["error"]))

    def _part(self, at: Origin, part: Record) -> Iterator[Event]:
        message = string(part["messageID"])
        role = self._roles.get(message)
        if role == "user" and _is_typed(part):
            self._roles.put(message, "told")
            yield from self._run.prompt(at, string(part.get("text")))
        elif role in ("assistant", "summary"):
            yield from self._parts.read(at, part, is_summary=role == "summary")


class _StreamReader:
    """It prints a part once, when it is settled, and neither the prompt nor the model."""

    def __init__(self) -> None:
        self._run = Progress()
        self._parts = Parts(self._run)

    def read(self, record: Record, line: int) -> Iterator[Event]:
        if record.get("type") in _PRINTED:
            at = Origin(line, seconds(record.get("timestamp")))
            yield from self._run.session(at, id=string(record["sessionID"]), interactive=False)
            if record["type"] == "error":
                yield from self._run.end(at, ending_of(record.get("error")))
            else:
                yield from self._parts.read(at, table(record["part"]))


STORE = Format(
    name="opencode",
    reader=_LogReader,
    owns_record=lambda record: record.get("type") in _KNOWN and "sessionID" in record["data"],
    is_bookkeeping=lambda record: record.get("type") in _KNOWN,
    # Not its folder, which also holds keys, logs and whole working trees.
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
