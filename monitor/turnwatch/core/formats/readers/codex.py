"""Reads Codex CLI's rollouts: {timestamp, type, payload} lines, or early releases' bare items."""

import re
from collections.abc import Iterator

from turnwatch.core.events import Ending, Event, Origin, Result, Turn, Waiting
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    counts,
    integer,
    joined,
    label,
    seconds,
    string,
    table,
    texts,
    unique,
)
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.readers.codex_calls import Calls
from turnwatch.core.formats.readers.codex_usage import Counts
from turnwatch.core.formats.spent import option
from turnwatch.core.formats.tools import make_call

_WRAPPERS = ("session_meta", "turn_context", "response_item", "event_msg")
_INJECTED = re.compile(
    r"\s*(?:# AGENTS\.md instructions|Warning: |<(?:\w+_\w+|skill|permissions instructions)[ >])"
)
_CWD = re.compile(r"<cwd>([^<\n]+)</cwd>")
_SOURCES = {
    "cli": {"interactive": True},
    "exec": {"interactive": False},
    # Every client of the app server gives this source.
    "vscode": {"interactive": True, "shared": True},
}
# A session that is resumed keeps its header, so only each task tells what runs it now.
_TRIGGERS = {
    "exec": {"interactive": False, "shared": False},
    "user": {"interactive": True, "shared": True},
}
_BOOKKEEPING = (
    "session_meta",
    "turn_context",
    "world_state",
    "compacted",
    "context_compacted",
    "task_started",
    "thread_settings_applied",
    "thread_name_updated",
    "token_count",
    "token_usage_record",
)
_ABORTS: dict[str, Ending] = {"budget_limited": "budget"}


def _owns(record: Record) -> bool:
    if record.get("type") in _WRAPPERS:
        return isinstance(record.get("payload"), dict)
    return record.get("record_type") == "state" or (
        {"id", "timestamp", "instructions"} <= record.keys() and "type" not in record
    )


def _is_bookkeeping(record: Record) -> bool:
    kind, payload = record.get("type"), table(record.get("payload"))
    if kind == "response_item":
        return payload.get("role") == "developer"
    if kind is None:
        return record.get("record_type") == "state"
    return (payload.get("type") if kind == "event_msg" else kind) in _BOOKKEEPING


def _parent(meta: Record) -> str:
    found: object = meta
    for key in ("source", "subagent", "thread_spawn", "parent_thread_id"):
        found = found.get(key) if isinstance(found, dict) else None
    return string(found or meta.get("parent_thread_id") or meta.get("forked_from_id"))


def _made_at(id: str) -> float | None:
    """Return the time in a UUIDv7, which is the form of thread and task ids."""
    return int(id[:8] + id[9:13], 16) / 1000 if unique(id)[14:15] == "7" else None


class _RolloutReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._calls = Calls()
        self._meta: Record | None = None
        self._agent = ""
        self._task = ""  # Our task is Codex's turn: all the work on one prompt.
        self._position = 0  # This counts the records within the task.
        self._trigger = ""
        self._announces_prompts = False
        self._unanswered: str | None = None
        self._counts = Counts()
        # This is when the task began, if that was before this thread.
        self._inherited_at: float | None = None

    def read(self, record: Record, line: int) -> Iterator[Event]:
        kind, payload = record.get("type"), table(record.get("payload"))
        self._position += 1
        if kind == "session_meta" or (kind is None and "instructions" in record):
            yield from self._begin(payload or record, line, seconds(record.get("timestamp")))
            return
        if payload.get("type") == "task_started":
            self._begin_task(unique(payload.get("turn_id")))
        if self._is_parents(record):
            if payload.get("type") == "token_count" and (info := counts(payload.get("info"))):
                self._counts.inherit(info)
            return
        id = f"{self._task}/{self._position}" if self._task else ""
        time = seconds(record.get("timestamp"))
        if self._inherited_at and self._meta and (time is None or time >= self._meta["made"]):
            time = self._inherited_at  # A fork gives new times to the records that it repeats.
        at = Origin(line, time, self._agent, id)
        match kind:
            case "turn_context":
                cwd, model = string(payload.get("cwd")), string(payload.get("model"))
                yield from self._run.session(at, cwd=cwd, model=model)
                if "service_tier" in payload:
                    self._counts.options = option("service_tier", payload["service_tier"])
            case "token_usage_record":
                yield from self._counts.recorded(at, payload)
            case "compacted":
                yield from self._counts.unplaced()
            case "response_item":
                yield from self._item(at, table(record["payload"]))
            case "event_msg":
                yield from self._event(at, table(record["payload"]))
            case _ if "payload" not in record:
                yield from self._item(at, record)
                if kind == "message" and record.get("role") == "assistant":
                    yield from self._run.end(at, "finished")  # early releases mark no end

    def _begin(self, meta: Record, line: int, time: float | None) -> Iterator[Event]:
        if self._meta is not None:
            return  # a fork repeats its parent's header
        id, source = string(meta.get("id")), meta.get("source")
        if meta.get("thread_source") == "subagent" or (
            isinstance(source, dict) and "subagent" in source
        ):
            self._agent = id or "subagent"
        self._meta = {
            "id": id,
            "made": _made_at(id) or 0,
            "start": integer(meta.get("subagent_history_start_ordinal")),
        }
        self._calls.ends_are_recorded = meta.get("history_mode") == "paginated"
        facts: Record = {"provider": label(meta.get("model_provider"))}
        if self._agent:  # its header does not say what kind of process runs it
            facts["parent"] = _parent(meta)
        elif source:
            facts |= _SOURCES.get(str(source), {"shared": True})
        at = Origin(line, time, self._agent)
        yield from self._run.session(at, id=id, cwd=string(meta.get("cwd")), **facts)

    def _begin_task(self, id: str) -> None:
        self._task, self._position = id, 0
        self._counts.begin_task(id)
        made = _made_at(id)
        self._inherited_at = made if made and self._meta and made < self._meta["made"] else None

    def _is_parents(self, record: Record) -> bool:
        """Whether a subagent's file is still repeating the history of its parent."""
        if self._meta and self._meta["start"] is not None and "ordinal" in record:
            return bool(record["ordinal"] < self._meta["start"])
        return bool(self._agent and self._inherited_at)

    def _item(self, at: Origin, item: Record) -> Iterator[Event]:
        id = string(item.get("call_id") or item.get("id")) or f"line-{at.line}"
        match item.get("type"):
            case "message" if item.get("role") == "user":
                yield from self._user_message(at, texts(item.get("content")))
            case "message" if item.get("role") == "assistant":
                yield from self._respond(at)
                yield from self._run.prose(at, joined(item.get("content")))
            case "reasoning":
                yield from self._respond(at)
                thought = joined(item.get("summary")) or joined(item.get("content"))
                yield from self._run.prose(at, thought, reasoning=True)
            case "function_call":
                yield from self._call(at, id, string(item["name"]), item.get("arguments") or {})
            case "custom_tool_call":
                yield from self._call(at, id, string(item["name"]), string(item.get("input")))
            case "local_shell_call":
                yield from self._call(at, id, "local_shell", table(item.get("action")))
            case "tool_search_call":
                yield from self._call(at, id, "tool_search", item.get("arguments") or {})
            case "web_search_call":  # runs within the response, and has no output
                yield from self._respond(at)
                yield make_call(at, id, "web_search", table(item.get("action")))
                yield Result(at, id, "ok" if item.get("status") == "completed" else "unknown")
            case "function_call_output" | "custom_tool_call_output" | "tool_search_output":
                self._run.close_turn()
                output = item.get("output")
                content = output.get("content") if isinstance(output, dict) else output
                yield from self._calls.output(at, id, "".join(texts(content)))

    def _event(self, at: Origin, event: Record) -> Iterator[Event]:
        item = table(event.get("item")) if event.get("type") == "item_completed" else event
        id = string(item.get("call_id") or item.get("id"))
        match item.get("type"):
            case "user_message" | "UserMessage":
                text = joined(item.get("message") or item.get("content"))
                is_new = self._unanswered is None or (
                    self._announces_prompts and text != self._unanswered
                )
                self._announces_prompts, self._unanswered = True, text
                if is_new:
                    yield from self._run.prompt(at, text)
            case "task_started":
                self._trigger = string(table(event.get("turn_attribution")).get("turn_trigger"))
            case "exec_command_end" | "CommandExecution":
                yield from self._calls.command_ended(at, id, item)
            case "patch_apply_end" | "FileChange":
                yield from self._calls.patch_ended(at, id, item)
            case "token_count" if info := counts(event.get("info")):
                yield from self._counts.counted(at, info, is_inherited=bool(self._inherited_at))
            case "thread_settings_applied":
                settings = counts(event.get("thread_settings"))
                self._counts.options = option("service_tier", settings.get("service_tier"))
                yield from self._run.session(at, provider=label(settings.get("model_provider_id")))
            case "thread_name_updated":
                yield from self._run.session(at, title=label(event.get("thread_name")))
            case "exec_approval_request" | "apply_patch_approval_request":
                yield Waiting(at)
            case "task_complete" | "turn_complete":
                yield from self._end(at, "error" if event.get("error") else "finished")
            case "turn_aborted":
                yield from self._end(at, _ABORTS.get(string(event.get("reason")), "interrupted"))
            case "error":
                yield from self._end(at, "error")

    def _user_message(self, at: Origin, pieces: list[str]) -> Iterator[Event]:
        """Yield the typed prompt, leaving out the context that Codex adds in the user's role."""
        for piece in pieces:
            if piece.startswith("<environment_context>") and (cwd := _CWD.search(piece)):
                yield from self._run.session(at, cwd=cwd[1])
        typed = "\n".join(piece for piece in pieces if not _INJECTED.match(piece))
        if typed and not self._announces_prompts:
            self._unanswered = typed
            yield from self._run.prompt(at, typed)

    def _respond(self, at: Origin) -> Iterator[Event]:
        self._unanswered = None
        # These facts wait until now, since a task starts before its prompt closes the last run.
        yield from self._run.session(at, **_TRIGGERS.get(self._trigger, {}))
        for _ in self._run.turn(at):
            yield from self._counts.unplaced()
            yield Turn(at, self._counts.begin_turn())

    def _call(self, at: Origin, id: str, tool: str, arguments: Record | str) -> Iterator[Event]:
        yield from self._respond(at)
        for call in self._calls.start(at, id, tool, arguments):
            yield from self._run.call(call)

    def _end(self, at: Origin, reason: Ending) -> Iterator[Event]:
        self._unanswered = None
        self._run.close_turn()
        yield from self._counts.unplaced()
        yield from self._run.end(at, reason)


FORMAT = Format(
    name="codex",
    reader=_RolloutReader,
    owns_record=_owns,
    is_bookkeeping=_is_bookkeeping,
    folders=(
        "$CODEX_HOME/sessions",
        "~/.codex/sessions",
        "$CODEX_HOME/archived_sessions",
        "~/.codex/archived_sessions",
    ),
    programs=("codex",),
    resume="codex resume {session}",
)
