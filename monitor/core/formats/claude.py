"""Claude Code: its session files, and the output of `claude -p --output-format stream-json`."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from monitor.core.events import (
    End,
    Ending,
    Event,
    Origin,
    Prompt,
    Prose,
    Session,
    Turn,
    Usage,
    Waiting,
)
from monitor.core.formats.base import Format, Record
from monitor.core.formats.claude_results import Results
from monitor.core.formats.content import Recent, between, seconds, text_of
from monitor.core.formats.tools import make_call

# Records that can open a session file, each with a key that no other format gives it.
_BOOKKEEPING = {
    "summary": "leafUuid",
    "file-history-snapshot": "snapshot",
    "permission-mode": "permissionMode",
    "queue-operation": "operation",
    "ai-title": "sessionId",
    "custom-title": "sessionId",
    "last-prompt": "sessionId",
}
_INTERACTIVE = {
    "cli": True,
    "claude-vscode": True,
    "claude-desktop": True,
    "sdk-cli": False,
    "sdk-ts": False,
    "sdk-py": False,
}
_NOT_PROMPTS = (
    "<local-command-",
    "<bash-",
    "<system-reminder>",
    "<user-prompt-submit-hook>",
    "Stop hook feedback:",
    "Caveat: The messages below",
    "This session is being continued from",
)
_ENDINGS: dict[str, Ending] = {"error_max_turns": "budget", "error_max_budget_usd": "budget"}
_INPUT_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Agent(Struct, gc=False):
    """What is known of the root agent, or of one subagent."""

    session: Any = None
    cwd: Any = None
    model: Any = None
    interactive: bool | None = None
    working: bool = False
    message: Any = None  # the id of its latest response
    counted: tuple[int, int] = (0, 0)  # tokens of that response
    total: tuple[int, int] = (0, 0)  # tokens since the last `result` record
    slash_command: str = ""  # a prompt only if the model answers it


class ClaudeReader:
    def __init__(self) -> None:
        self._agents: Recent[_Agent] = Recent()
        self._results = Results()

    def read(self, record: Record, line: int) -> Iterable[Event]:
        handle = _HANDLERS.get(record.get("type", ""))
        if handle is None:
            return ()
        get = record.get
        name = get("parent_tool_use_id") or ""
        if get("isSidechain"):
            name = get("agentId") or "sidechain"
        at = Origin(line, seconds(get("timestamp")), name, get("uuid") or "")
        agent = self._agents.get(name)
        if agent is None:
            self._agents.put(name, agent := _Agent())
        return handle(self, record, at, agent)

    def _assistant(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        message = record["message"]
        if message.get("model") == "<synthetic>":
            failed = record.get("isApiErrorMessage") or record.get("error")
            yield from _end(at, agent, "error" if failed else "finished")
            return
        yield from _facts(record, at, agent, message.get("model"))
        if agent.slash_command:
            yield from _prompt(at, agent, agent.slash_command)
        id = message.get("id")
        if id is None or id != agent.message:
            agent.message, agent.counted, agent.working = id, (0, 0), True
            yield Turn(at)
        if usage := message.get("usage"):
            spent = _beyond(usage, agent.counted)  # each line of a response repeats its usage
            if any(spent):
                agent.counted, agent.total = _plus(agent.counted, spent), _plus(agent.total, spent)
                yield Usage(at, *spent)
        content = message["content"]
        kind = None
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            kind = block["type"]
            if kind == "tool_use":
                call = make_call(at, block["id"], block["name"], block.get("input"))
                self._results.expect(call)
                yield call
                if call.kind == "ask":
                    yield Waiting(at)
            elif kind in ("text", "thinking") and block[kind]:
                yield Prose(at, block[kind], kind == "thinking")
        # The stop reason is also stamped on the thinking that comes before the reply.
        if kind == "text" and message.get("stop_reason") in ("end_turn", "stop_sequence"):
            yield from _end(at, agent, "finished")

    def _user(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        yield from _facts(record, at, agent)
        content = record["message"]["content"]
        blocks = content if isinstance(content, list) else ()
        if results := [block for block in blocks if block["type"] == "tool_result"]:
            details = record.get("toolUseResult") or record.get("tool_use_result")
            for block in results:
                yield from self._results.results(at, block, details if len(results) == 1 else None)
                if not (isinstance(details, dict) and details.get("isAsync")):
                    yield from self._end_subagent(at, block["tool_use_id"], block.get("is_error"))
            return
        text = text_of(content)
        if text.startswith("[Request interrupted by user"):
            yield from _end(at, agent, "interrupted")
        elif text.startswith("<task-notification>"):
            yield from self._notification(at, text)
        elif text.startswith("<command-name>"):
            agent.slash_command = text
        elif text.startswith("<local-command-std"):
            agent.slash_command = ""
        elif not (
            text.startswith(_NOT_PROMPTS)
            or any(record.get(flag) for flag in ("isMeta", "isCompactSummary", "isSynthetic"))
        ):
            yield from _prompt(at, agent, text)

    def _system(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        match record.get("subtype"):
            case "init":
                yield from _facts(record, at, agent, record.get("model"))
            case "turn_duration" | "stop_hook_summary":
                yield from _end(at, agent, "finished")
            case "task_notification":
                status = record.get("status")
                job, summary = record.get("task_id"), record.get("summary")
                yield from self._results.notified(at, job, status, summary)
                yield from self._end_subagent(at, record.get("tool_use_id"), status != "completed")

    def _result(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        # A stream's messages undercount their output; only this record has the true sum.
        spent = _beyond(record.get("usage") or {}, agent.total)
        agent.total = (0, 0)
        if any(spent):
            yield Usage(at, *spent)
        subtype = record.get("subtype") or "success"
        failed = record.get("is_error") or subtype != "success"
        yield from _end(at, agent, _ENDINGS.get(subtype, "error" if failed else "finished"))

    def _progress(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        yield Session(Origin(at.line, at.time))  # a sign of life, each second of a long command

    def _queued(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        text = record.get("content")
        if isinstance(text, str) and text.startswith("<task-notification>"):
            yield from self._notification(at, text)

    def _attachment(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        attachment = record["attachment"]
        if attachment.get("type") == "queued_command":
            text = text_of(attachment.get("prompt"))
            if text.startswith("<task-notification>"):
                yield from self._notification(at, text)
            elif attachment.get("commandMode") == "prompt":  # typed while the agent worked
                yield from _facts(record, at, agent)
                yield from _prompt(at, agent, text)

    def _notification(self, at: Origin, text: str) -> Iterator[Event]:
        for notice in text.split("<task-notification>")[1:]:
            fields = (between(notice, tag) for tag in ("task-id", "status", "summary"))
            yield from self._results.notified(at, *fields)

    def _end_subagent(self, at: Origin, call: Any, failed: object) -> Iterator[Event]:
        """In a stream, a subagent goes by the id of the call that started it."""
        if call and (agent := self._agents.pop(call, None)):
            at = Origin(at.line, at.time, call, at.record)
            yield from _end(at, agent, "error" if failed else "finished")


_HANDLERS = {
    "assistant": ClaudeReader._assistant,
    "user": ClaudeReader._user,
    "system": ClaudeReader._system,
    "result": ClaudeReader._result,
    "progress": ClaudeReader._progress,
    "queue-operation": ClaudeReader._queued,
    "attachment": ClaudeReader._attachment,
}


def _facts(record: Record, at: Origin, agent: _Agent, model: Any = None) -> tuple[Session, ...]:
    get = record.get
    session, cwd = get("sessionId") or get("session_id"), get("cwd")
    interactive = _INTERACTIVE.get(get("entrypoint", ""))
    changed = (
        session if session != agent.session else None,
        cwd if cwd != agent.cwd else None,
        model if model != agent.model else None,
        interactive if interactive != agent.interactive else None,
    )
    if changed == (None, None, None, None):
        return ()
    for name, fact in zip(("session", "cwd", "model", "interactive"), changed, strict=True):
        if fact is not None:
            setattr(agent, name, fact)
    return (Session(at, *changed),)


def _prompt(at: Origin, agent: _Agent, text: str) -> Iterator[Event]:
    agent.working, agent.slash_command = True, ""
    yield Prompt(at, text)


def _end(at: Origin, agent: _Agent, reason: Ending) -> Iterator[Event]:
    if agent.working:
        agent.working = False
        yield End(at, reason)


def _beyond(usage: Record, counted: tuple[int, int]) -> tuple[int, int]:
    read = sum([usage.get(key) or 0 for key in _INPUT_TOKENS])
    return max(0, read - counted[0]), max(0, (usage.get("output_tokens") or 0) - counted[1])


def _plus(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    return a[0] + b[0], a[1] + b[1]


def _is_message(record: Record) -> bool:
    return record.get("type") in ("user", "assistant") and "content" in record["message"]


def _in_session_file(record: Record) -> bool:
    if "session_id" in record and "sessionId" not in record:
        return False
    if "parentUuid" in record or _BOOKKEEPING.get(record["type"]) in record:
        return True
    return _is_message(record) and "model_call_id" not in record


def _in_stream(record: Record) -> bool:
    if "session_id" not in record:
        return False
    if record["type"] == "system":  # Cursor's stream opens alike, but lists no tools
        return "tools" in record or "claude_code_version" in record or "hook_id" in record
    return _is_message(record) and ("parent_tool_use_id" in record or "id" in record["message"])


SESSION = Format(
    name="claude-code",
    reader=ClaudeReader,
    owns_record=_in_session_file,
    folders=("~/.claude/projects", "$CLAUDE_CONFIG_DIR/projects"),
    process="pid-file",
    programs=("claude",),
    resume="claude --resume {session}",
)
STREAM = Format(
    name="claude-stream",
    reader=ClaudeReader,
    owns_record=_in_stream,
    process="pid-file",
    programs=("claude",),
    resume="claude --resume {session}",
)
