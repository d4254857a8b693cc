"""Reads Cursor's transcripts, which record no results, and the stream of `cursor-agent -p`."""

from collections.abc import Iterator

import msgspec

from turnwatch.core.events import End, Ending, Event, Origin, Result
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    Recent,
    count,
    counts,
    integer,
    joined,
    string,
    table,
    tables,
    texts,
)
from turnwatch.core.formats.outcomes import Jobs, ReportedStatus, exited
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.spent import Spent
from turnwatch.core.formats.tools import make_call

_ENDINGS: dict[str, Ending] = {
    "success": "finished",
    "aborted": "interrupted",
    "cancelled": "interrupted",
}
# Cursor sends this in the user's name when a background job ends.
_NOTIFICATION = "Briefly inform the user about the task result"

_REFUSALS = ("rejected", "permissionDenied", "writePermissionDenied", "spawnError")
_LONGEST_DRAFT = 100_000  # At most this many characters of a streamed message are held back.
# These arguments differ between equal calls, which would hide a loop.
_VOLATILE_ARGUMENTS = ("toolCallId", "conversationId", "parsingResult", "requestId")


def _owns(record: Record) -> bool:
    if "type" in record:
        return bool(record["type"] == "turn_ended" and "status" in record)
    message = record.get("message")
    return record.get("role") in ("user", "assistant") and (
        isinstance(message, dict) and "content" in message
    )


def _typed_text(content: object) -> str | None:
    """Return what the person typed, without Cursor's wrapping, or None for a notification."""
    text = joined(content)
    _, is_wrapped, query = text.partition("<user_query>")
    if is_wrapped:
        text = query.rpartition("</user_query>")[0].strip() or query
    return None if text.startswith(_NOTIFICATION) else text


class _CursorReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._looked_final = False

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at = Origin(line)
        looked_final, self._looked_final = self._looked_final, False
        if record.get("type") == "turn_ended":
            reason = _ENDINGS.get(string(record.get("status")), "error")
            if looked_final and reason != "finished":
                yield End(at, reason)
            yield from self._run.end(at, reason)
        elif record.get("role") == "user":
            if (text := _typed_text(table(record["message"]).get("content"))) is not None:
                yield from self._run.prompt(at, text)
        elif record.get("role") == "assistant":
            yield from self._turn(at, table(record["message"]).get("content"))

    def _turn(self, at: Origin, content: object) -> Iterator[Event]:
        blocks = [{"text": content}] if isinstance(content, str) else tables(content)
        yield from self._run.turn(at, str(at.line))
        for number, block in enumerate(blocks):
            if block.get("type") == "tool_use":
                id = f"line-{at.line}/{number}"
                yield make_call(at, id, string(block["name"]), block.get("input"))
                yield Result(at, id, "unknown")
            else:
                yield from self._run.prose(at, string(block.get("thinking")), reasoning=True)
                yield from self._run.prose(at, string(block.get("text")))
        if not any(block.get("type") == "tool_use" for block in blocks):
            self._looked_final = True  # not every release writes turn_ended
            yield from self._run.end(at, "finished")


SESSION = Format(
    name="cursor",
    reader=_CursorReader,
    owns_record=_owns,
    folders=("~/.cursor/projects",),
    has_results=False,
    has_exit_codes=False,
)


def _in_stream(record: Record) -> bool:
    if record.get("type") == "system":  # Claude Code's opening is alike, but lists its tools
        return record.get("apiKeySource") in ("login", "env", "flag") and "tools" not in record
    return record.get("type") in ("tool_call", "thinking") and (
        "session_id" in record and "subtype" in record
    )


class _CursorStreamReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._jobs = Jobs()
        self._open: Recent[str] = Recent()  # This maps each open call to its kind.
        self._draft = ""
        self._draft_is_reasoning = False

    def read(self, record: Record, line: int) -> Iterator[Event]:
        milliseconds = integer(record.get("timestamp_ms"))
        at = Origin(line, milliseconds / 1000 if milliseconds else None)
        kind, response = record.get("type"), string(record.get("model_call_id"))
        yield from self._run.session(at, id=string(record.get("session_id")))
        if kind == "thinking" and record.get("subtype") == "delta":
            yield from self._delta(at, string(record.get("text")), reasoning=True)
            return
        if kind == "assistant":
            text = "".join(texts(table(record["message"]).get("content")))
            if milliseconds and not response:  # This is a piece from --stream-partial-output.
                yield from self._delta(at, text, reasoning=False)
                return
            if not self._draft_is_reasoning:
                self._draft = ""  # the whole message repeats its deltas
            yield from self._flush(at)
            yield from self._run.turn(at, response)
            yield from self._run.prose(at, text)
            return
        yield from self._flush(at)
        match kind:
            case "system" if record.get("subtype") == "init":
                cwd, model = string(record.get("cwd")), string(record.get("model"))
                yield from self._run.session(at, cwd=cwd, model=model, interactive=False)
            case "user":
                if (typed := _typed_text(table(record["message"]).get("content"))) is not None:
                    yield from self._run.prompt(at, typed)
                self._run.close_turn()
            case "tool_call":
                yield from self._tool_call(at, record, response)
            case "result":
                usage = counts(record.get("usage"))
                read, written = count(usage, "cacheReadTokens"), count(usage, "cacheWriteTokens")
                sent = count(usage, "inputTokens") + read + written
                spent = Spent(sent, count(usage, "outputTokens"), read, written)
                yield from self._run.spend(at, spent, is_sum=True)
                yield from self._run.end(at, "error" if record.get("is_error") else "finished")
                self._run.close_turn()

    def _delta(self, at: Origin, text: str, reasoning: bool) -> Iterator[Event]:
        if reasoning != self._draft_is_reasoning or len(self._draft) > _LONGEST_DRAFT:
            yield from self._flush(at)
        yield from self._run.turn(at)
        self._draft += text
        self._draft_is_reasoning = reasoning

    def _flush(self, at: Origin) -> Iterator[Event]:
        draft, self._draft = self._draft, ""
        return self._run.prose(at, draft, self._draft_is_reasoning)

    def _tool_call(self, at: Origin, record: Record, response: str) -> Iterator[Event]:
        id, holder = string(record["call_id"]), table(record["tool_call"])
        key = next((key for key in holder if key.endswith("ToolCall")), "function")
        body = table(holder[key])
        given = {k: v for k, v in table(body.get("args")).items() if k not in _VOLATILE_ARGUMENTS}
        if id not in self._open:
            name = string(body["name"]) if key == "function" else key.removesuffix("ToolCall")
            call = make_call(at, id, name, given or body.get("arguments"))
            self._open.put(id, call.kind)
            yield from self._run.turn(at, response)
            yield from self._run.call(call)
        if record.get("subtype") == "completed":
            self._run.close_turn()
            kind = self._open.pop(id)
            outcome = _outcome(table(body.get("result")), kind == "shell")
            if kind == "wait":
                yield from self._jobs.polled(at, id, str(given.get("taskId")), outcome)
            else:
                yield from self._jobs.started(at, id, outcome)


def _outcome(result: Record, is_shell: bool) -> ReportedStatus:
    name = next((key for key, value in result.items() if isinstance(value, dict)), None)
    if name is None:
        return ReportedStatus("unknown")
    detail = result[name]
    if name in _REFUSALS:
        return ReportedStatus("refused", string(detail.get("reason") or detail.get("error")))
    if not is_shell:
        output = detail.get("content")
        if not isinstance(output, str):
            output = msgspec.json.encode(detail).decode()
        if "stillRunning" in detail:
            return ReportedStatus("running", output)
        if (code := integer(table(detail.get("complete")).get("exitCode"))) is not None:
            return exited(code, "")
        return ReportedStatus("ok" if name == "success" else "failed", output)
    output = string(detail.get("interleavedOutput")) or (
        string(detail.get("stdout")) + string(detail.get("stderr"))
    )
    code = integer(detail.get("exitCode"))
    if name != "success":
        return ReportedStatus("failed", output, code or None)
    if result.get("isBackground"):  # its exitCode is a placeholder
        return ReportedStatus("running", output, job=str(detail.get("shellId", "")))
    return exited(code, output)


STREAM = Format(
    name="cursor-stream",
    reader=_CursorStreamReader,
    owns_record=_in_stream,
    programs=("cursor-agent",),
    resume="cursor-agent --resume {session}",
)
