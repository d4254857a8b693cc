"""Reads Gemini CLI's chats, and the output of `gemini -o stream-json`.

A chat is one whole document, or lines in which a repeated id replaces a message. The stream has no
exit codes, and has tokens only at its end.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from turnwatch.core.events import Call, Event, Origin, Result, Status
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    Recent,
    count,
    counts,
    integer,
    joined,
    label,
    seconds,
    string,
    table,
    tables,
    unique,
)
from turnwatch.core.formats.outcomes import ReportedStatus, exited
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.spent import Spent
from turnwatch.core.formats.tools import make_call
from turnwatch.core.text import digest

_SETTLED = ("success", "error", "cancelled")
_INJECTED = ("<session_context>", "<hook_context>", "System: ")
_SNAPSHOT = re.compile(r"\s*(?:```\w*\s*)?(?:<scratchpad>.*?)?<state_snapshot>", re.DOTALL)
# Gemini CLI records this as the model's reply when it resumes.
_FILLER = "[The previous response was interrupted"
_WORKSPACE = re.compile(r"(?:Workspace Directories:\*\*\n +- |working in the directory: )(.+)")
# The last line comes first.
_TRAILER_KEYS = ("Process Group PGID", "Background PIDs", "Signal", "Exit Code")
_NOTHING = (None, "(none)", "0")
_CODE = re.compile(r"-?\d{1,10}")
_BACKGROUND = ("Command moved to background", "Command is running in background")
_CANCELLED = ("Command was cancelled by user", "Command was automatically cancelled")
_REFUSAL = re.compile(r"denied|did not allow|not allowed|rejected|blocked|not found in registry")

_MAX_REPLY = 2**20  # At most this many characters of a streamed reply are held back.


def _owns(record: Record) -> bool:
    return "sessionId" in record and "projectHash" in record and "messages" not in record


def _is_bookkeeping(record: Record) -> bool:
    if "$set" in record:
        return "messages" not in record["$set"]
    return "$rewindTo" in record or "$patch" in record or record.get("type") in ("info", "warning")


def _split(document: Any) -> list[Record] | None:
    """Split a chat into records. Calls and tokens are added later, so each gets its own."""
    if not (isinstance(document, dict) and {"sessionId", "projectHash"} <= document.keys()):
        return None
    if not isinstance(messages := document.get("messages"), list):
        return None
    records = [{key: document.get(key) for key in ("sessionId", "projectHash", "kind")}]
    for number, message in enumerate(messages, 1):
        calls = message.get("toolCalls") or [] if isinstance(message, dict) else None
        if not isinstance(calls, list):
            records.append({"id": None, "type": "gemini", "toolCalls": "malformed"})
            continue
        part = {key: message.get(key) for key in ("id", "type", "timestamp")}
        tokens = [part | {"tokens": message["tokens"]}] if message.get("tokens") else []
        records.append({k: v for k, v in message.items() if k not in ("toolCalls", "tokens")})
        if message.get("content"):  # its tokens are known before its calls finish
            records += tokens
        records += [part | {"toolCalls": [call]} for call in calls if _is_settled(call)]
        if not message.get("content") and number < len(messages):
            records += tokens
    return records


def _parent(path: Sequence[str]) -> str | None:
    """Return a subagent's parent, which only its folder names: chats/<parent's id>/."""
    return path[-2] if len(path) > 2 and path[-3] == "chats" else None


def _is_settled(call: object) -> bool:
    return not isinstance(call, dict) or call.get("status", "success") in _SETTLED


class _ChatReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._agent = ""
        self._is_prompted = False
        # These messages and parts of messages have given their events.
        self._told: Recent[None] = Recent()
        # A compression appends a summary, then the messages that it keeps, under new ids.
        self._is_restating = False

    def read(self, record: Record, line: int) -> Iterator[Event]:
        if "$patch" in record or record.get("model") or record.get("tokens"):
            self._is_restating = False
        if "$set" in record:
            yield from self._rewritten(Origin(line, agent=self._agent), table(record["$set"]))
        elif "projectHash" in record:
            id = string(record.get("sessionId"))
            self._agent = id if record.get("kind") == "subagent" else ""
            at = Origin(line, seconds(record.get("startTime")), self._agent)
            yield from self._run.session(at, id=id)
        elif "type" in record:
            id = string(record.get("id")) or f"line-{line}"
            at = Origin(line, seconds(record.get("timestamp")), self._agent, unique(id))
            if record["type"] != "gemini":
                if self._is_new(id):
                    yield from self._other(at, record["type"], record.get("content"))
            elif not (self._is_restating and isinstance(record.get("content"), list)):
                yield from self._response(at, id, record)

    def _is_new(self, key: str) -> bool:
        if key in self._told:
            return False
        self._told.put(key, None)
        return True

    def _rewritten(self, at: Origin, patch: Record) -> Iterator[Event]:
        """Mark as seen the history that compaction or rewinding repeats, even under new ids."""
        yield from self._run.session(at, title=label(patch.get("summary")))
        for message in tables(patch.get("messages")):
            if message.get("type") == "gemini":
                id = string(message.get("id"))
                for key in (id, f"{id}/prose", f"{id}/tokens"):
                    self._told.put(key, None)
                for call in filter(_is_settled, tables(message.get("toolCalls"))):
                    self._told.put(f"{id}/{call.get('id')}", None)
                    self._told.put(f"{id}/{call.get('id')}/result", None)
            else:
                yield from self._workspace(at, joined(message.get("content")))

    def _workspace(self, at: Origin, text: str) -> Iterator[Event]:
        if text.startswith("<session_context>") and (folder := _WORKSPACE.search(text)):
            yield from self._run.session(at, cwd=folder[1])

    def _other(self, at: Origin, kind: object, content: object) -> Iterator[Event]:
        text = joined(content)
        if kind == "user" and _SNAPSHOT.match(text):
            self._is_restating = True
        elif kind == "user":
            yield from self._workspace(at, text)
            is_result = isinstance(content, list) and any(
                isinstance(part, dict) and "functionResponse" in part for part in content
            )
            is_reminder = self._agent and self._is_prompted  # no person talks to a subagent
            if is_result or is_reminder or text.startswith(_INJECTED):
                return
            if self._is_new(digest(text)) or not self._is_restating:
                self._is_prompted = True
                yield from self._run.prompt(at, text)
        elif kind == "info" and text.startswith("Request cancelled"):
            yield from self._run.end(at, "interrupted")
        elif kind == "error" and "API Error" in text:
            yield from self._run.end(at, "error")

    def _response(self, at: Origin, id: str, message: Record) -> Iterator[Event]:
        content, calls = message.get("content"), tables(message.get("toolCalls"))
        if isinstance(content, list):
            content = [p for p in content if not (isinstance(p, dict) and p.get("thought"))]
        text = joined(content)
        if text.startswith(_FILLER) and not message.get("model"):
            if self._is_new(id):
                yield from self._run.end(at, "interrupted")
            return
        if self._is_new(id):
            yield from self._run.session(at, model=string(message.get("model")))
            yield from self._run.turn(at, id)
            for thought in tables(message.get("thoughts")):
                yield from self._run.prose(at, string(thought.get("description")), reasoning=True)
        is_new_prose = bool(text.strip()) and self._is_new(f"{id}/prose")
        if is_new_prose:
            yield from self._run.prose(at, text)
        if (tokens := counts(message.get("tokens"))) and self._is_new(f"{id}/tokens"):
            sent, output = count(tokens, "input", "tool"), count(tokens, "output", "thoughts")
            yield from self._run.spend(at, Spent(sent, output, count(tokens, "cached")))
        for call in calls:
            key = f"{id}/{call.get('id')}"
            time = seconds(call.get("timestamp")) or at.time
            yield from self._call(Origin(at.line, time, at.agent, at.record and key), key, call)
        if is_new_prose and not calls:
            # There is no end marker, and a response is written first without its calls.
            yield from self._run.end(at, "finished", presumed=True)

    def _call(self, at: Origin, key: str, recorded: Record) -> Iterator[Event]:
        id = string(recorded["id"])
        call = make_call(at, id, string(recorded["name"]), recorded.get("args"))
        if self._is_new(key):
            if call.kind == "finish":  # a subagent's final reply is only here
                reply = call.input.get("result")
                reply = reply.get("response") if isinstance(reply, dict) else reply
                yield from self._run.prose(at, reply if isinstance(reply, str) else "")
            yield from self._run.call(call)
        if _is_settled(recorded) and self._is_new(f"{key}/result"):
            yield _outcome(call, recorded).result(at, id)
            if call.kind == "finish":
                yield from self._run.end(at, "finished")


def _failure(error: str) -> Status:
    return "refused" if _REFUSAL.search(error[:300]) and "EACCES" not in error else "failed"


def _outcome(call: Call, recorded: Record) -> ReportedStatus:
    result = recorded.get("result")
    parts = result if isinstance(result, list) else [result]
    responses = (table(p.get("functionResponse")) for p in parts if isinstance(p, dict))
    response = next((table(found.get("response")) for found in responses if found), {})
    error, text = string(response.get("error")), string(response.get("output"))
    if text.startswith("<untrusted_context>"):
        text = text.removeprefix("<untrusted_context>").rstrip()
        text = text.removesuffix("</untrusted_context>").strip("\n")
    if recorded.get("status") in ("error", "cancelled") or error:
        shell = _shell_outcome(text or error, call.command) if call.command else None
        if shell and shell.exit_code:
            return shell
        return ReportedStatus(_failure(error), error or text)
    if call.command is None:
        return ReportedStatus("ok", text)
    outcome = _shell_outcome(text, call.command)
    code = integer(table(response.get("data")).get("exitCode"))
    return exited(code, outcome.output) if code else outcome


def _shell_outcome(text: str, command: str) -> ReportedStatus:
    """Read the outcome from the trailer, since `status` is "success" for a failed command too."""
    if text.startswith(_BACKGROUND):
        return ReportedStatus("running", text)
    if text.startswith(_CANCELLED):
        return ReportedStatus("failed", text)
    output, trailer = text.rstrip("\n"), {}
    for key in _TRAILER_KEYS:
        rest, _, last = output.rpartition("\n")
        if last.startswith(f"{key}: "):
            output, trailer[key] = rest, last[len(key) + 2 :]
    output = output.removesuffix("\nError: (none)")
    if output.startswith("Command: "):
        output = output.removeprefix(f"Command: {command}").partition("\nOutput: ")[2]
    output = output.removeprefix("Output: ")
    output = "" if output == "(empty)" else output
    code = trailer.get("Exit Code")
    if trailer.get("Signal") not in _NOTHING:
        return ReportedStatus("failed", output)
    if code is None and "Process Group PGID" in trailer:
        code = "0"  # A complete trailer leaves out the exit code only if it is 0.
    return exited(int(code) if code and _CODE.fullmatch(code) else None, output)


SESSION = Format(
    name="gemini",
    reader=_ChatReader,
    owns_record=_owns,
    split_document=_split,
    is_bookkeeping=_is_bookkeeping,
    parent_in_path=_parent,
    folders=("$GEMINI_CLI_HOME/.gemini/tmp", "~/.gemini/tmp", "~/.cache/.gemini/tmp"),
    process="cwd",
    programs=("gemini",),
    resume="gemini --resume {session}",
)


def _in_stream(record: Record) -> bool:
    if record.get("type") == "init":
        return {"session_id", "model"} <= record.keys()
    return record.get("type") == "tool_use" and {"tool_id", "tool_name"} <= record.keys()


class _GeminiStreamReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._is_shell: Recent[bool] = Recent()
        self._reply = ""  # The reply comes in pieces, which may end within a word.
        self._reply_at = Origin(0)

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at, kind = Origin(line, seconds(record.get("timestamp"))), record.get("type")
        is_piece = kind == "message" and record.get("role") == "assistant"
        if not is_piece or len(self._reply) > _MAX_REPLY:
            reply, self._reply = self._reply, ""
            yield from self._run.prose(self._reply_at, reply)
        match kind:
            case "init":
                id, model = string(record.get("session_id")), string(record.get("model"))
                yield from self._run.session(at, id=id, model=model, interactive=False)
            case "message" if is_piece:
                yield from self._run.turn(at)
                self._reply += string(record.get("content"))
                self._reply_at = at
            case "message":
                yield from self._run.prompt(at, string(record.get("content")))
            case "tool_use":
                id, tool = string(record["tool_id"]), string(record["tool_name"])
                call = make_call(at, id, tool, record.get("parameters"))
                self._is_shell.put(id, call.command is not None)
                yield from self._run.turn(at)
                yield from self._run.call(call)
            case "tool_result":
                self._run.close_turn()
                yield self._result(at, record)
            case "result":
                yield from self._end(at, record)

    def _result(self, at: Origin, record: Record) -> Result:
        id, output = string(record["tool_id"]), string(record.get("output"))
        # A command that fails is a "success" too.
        status: Status = "unknown" if self._is_shell.pop(id, False) else "ok"
        if record.get("status") == "error":
            output = string(table(record.get("error")).get("message")) or output
            status = _failure(output)
        return Result(at, id, status, output)

    def _end(self, at: Origin, record: Record) -> Iterator[Event]:
        stats = counts(record.get("stats"))
        for model, used in (counts(stats.get("models")) or {"": stats}).items():
            spent = Spent(
                *(count(used, key) for key in ("input_tokens", "output_tokens", "cached"))
            )
            yield from self._run.spend(at, spent, model, is_sum=True)
        if record.get("status") != "success":
            out_of_turns = table(record.get("error")).get("type") == "FatalTurnLimitedError"
            yield from self._run.end(at, "budget" if out_of_turns else "error")
        else:  # a hook's halt is a "success" too, but it follows a call, not a reply
            yield from self._run.end(at, "finished" if self._run.responding else "interrupted")


STREAM = Format(
    name="gemini-stream",
    reader=_GeminiStreamReader,
    owns_record=_in_stream,
    is_bookkeeping=lambda record: record.get("type") == "message" and "delta" in record,
    process="cwd",
    programs=("gemini",),
    resume=SESSION.resume,
    has_exit_codes=False,
)
