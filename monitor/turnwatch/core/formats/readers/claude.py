"""Reads Claude Code's session files, and the output of `--output-format stream-json`."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from turnwatch.core.events import End, Ending, Event, Origin, Prompt, Prose, Session, Turn, Waiting
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import Recent, amount, count, counts, label, seconds, text_of
from turnwatch.core.formats.readers.claude_history import TITLES, WrittenRecords
from turnwatch.core.formats.readers.claude_responses import Responses, options_of
from turnwatch.core.formats.readers.claude_results import ToolResults
from turnwatch.core.formats.spent import NOTHING, Spent, by_anthropic
from turnwatch.core.formats.tools import make_call

# These records can open a session file, and each has a key that no other format gives it.
_OPENERS = {
    "summary": "leafUuid",
    "file-history-snapshot": "snapshot",
    "permission-mode": "permissionMode",
    "queue-operation": "operation",
    "ai-title": "sessionId",
    "custom-title": "sessionId",
    "last-prompt": "sessionId",
}
_BOOKKEEPING = {
    *_OPENERS,
    "attachment",
    "system",
    "agent-name",
    "api-request",
    "api-request-blob",
    "api-request-route",
    "api-request-shape",
    "atis-latch",
    "mode",
    "tools-used",
    "cost-state",
    "worktree-state",
    "rate_limit_event",
    "stream_event",
    "tool_progress",
    "control_request",
    "control_response",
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
_CUT_SHORT = ("hook_stopped", "aborted_streaming", "aborted_tools")


class _Agent(Struct, gc=False):
    """Holds what is known of the root agent, or of one subagent."""

    session: Any = None
    cwd: Any = None
    model: Any = None
    interactive: bool | None = None
    working: bool = False
    responses: Responses = field(default_factory=Responses)
    total: Spent = NOTHING  # These are the tokens since the last `result` record.
    slash_command: str = ""  # It counts as a prompt only if the model answers it.
    replied: bool = False  # This is set if its latest response ends in words.
    awaited: tuple[str, ...] = ()  # These calls of that response have no result yet.
    halted: bool = False  # A hook has halted it, which takes effect when those calls are over.
    # A stream does not echo prompts. An `init` after a `result` stands for one, unless a
    # notification is what woke the agent.
    idle: bool = False
    notified: bool = False
    prompted: bool = False


class ClaudeReader:
    def __init__(self) -> None:
        self._agents: Recent[_Agent] = Recent()
        self._results = ToolResults()
        self._history = WrittenRecords()
        # These are kept by the subagent whose progress is reported.
        self._reported: Recent[Responses] = Recent()
        self._opened: float | None = None  # This is the time of the first dated record.
        self._has_begun = False

    def read(self, record: Record, line: int) -> Iterable[Event]:
        if not self._has_begun:
            return self._beginning(record, line)
        title = self._history.title
        events = self._read(record, line)
        if self._history.title == title:
            return events
        return (Session(Origin(line), title=self._history.title), *events)

    def _beginning(self, record: Record, line: int) -> Iterator[Event]:
        """Yield the title and start time from the opening records, along with the first event.

        A fork's own first record is dated later than the history that it goes on to repeat.
        """
        time = seconds(record.get("timestamp"))
        self._opened = self._opened or time
        for event in self._read(record, line):
            if not self._has_begun and (self._history.title or self._opened != time):
                yield Session(Origin(line, self._opened), title=self._history.title)
            self._has_begun = True
            yield event

    def _read(self, record: Record, line: int) -> Iterable[Event]:
        get = record.get
        kind = get("type", "")
        if (handle := _HANDLERS.get(kind)) is None:
            if kind in TITLES:
                self._history.name(record)
            return ()
        name = get("parent_tool_use_id") or ""
        if get("isSidechain"):
            name = get("agentId") or "sidechain"
        at = Origin(line, seconds(get("timestamp")), name, get("uuid") or "")
        # A progress record comes each second of a long command, and does no harm if repeated.
        if kind == "progress" and counts(get("data")).get("type") != "agent_progress":
            return (Session(Origin(line, at.time)),)
        if at.record and self._history.is_repeat(str(at.record), at.time):
            return ()
        agent = self._agents.get(name)
        if agent is None:
            self._agents.put(name, agent := _Agent())
        return handle(self, record, at, agent)

    def _assistant(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        message = record["message"]
        if message.get("model") == "<synthetic>":
            failed = record.get("isApiErrorMessage") or record.get("error")
            # Resuming puts such a reply at the end of a run that was killed.
            ending: Ending = "finished" if agent.replied else "interrupted"
            yield from _end(at, agent, "error" if failed else ending)
            return
        yield from _facts(record, at, agent, message.get("model"))
        if agent.slash_command or agent.prompted:
            yield from _prompt(at, agent, agent.slash_command)
        if (id := agent.responses.begun_by(record)) is not None:
            agent.working, agent.awaited = True, ()
            agent.halted = agent.idle = agent.notified = False
            yield Turn(at, id)
        for usage in agent.responses.usages(message, at):
            if not usage.response:  # The totals of a `result` also leave out what is billed apart.
                agent.total += Spent.of(usage)
            yield usage
        content = message["content"]
        kind = None
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            kind = block["type"]
            if kind == "tool_use":
                call = make_call(at, block["id"], block["name"], block.get("input"))
                self._results.expect(call)
                agent.awaited += (call.id,)
                yield call
                if call.kind == "ask":
                    yield Waiting(at)
            elif kind in ("text", "thinking") and block[kind]:
                yield Prose(at, block[kind], kind == "thinking")
        agent.replied = (
            kind == "text" and not agent.awaited and message.get("stop_reason") != "tool_use"
        )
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
            answered = [block["tool_use_id"] for block in results]
            agent.awaited = tuple(id for id in agent.awaited if id not in answered)
            agent.responses.may_be_over = not agent.awaited
            yield from _halt(at, agent)
            return
        text = text_of(content)
        agent.responses.may_be_over = True
        self._history.is_compacted |= bool(record.get("isCompactSummary"))
        if text.startswith("[Request interrupted by user"):
            yield from _end(at, agent, "interrupted")
        elif text.startswith("<task-notification>"):
            yield from self._results.notices(at, text)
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
                agent.prompted = agent.idle and not agent.notified
                yield from _facts(record, at, agent, record.get("model"))
            case "compact_boundary":
                self._history.is_compacted = True
            case "turn_duration" | "stop_hook_summary":
                yield from _end(at, agent, "finished")
            case "task_notification":
                agent.notified = True
                status = record.get("status")
                job, summary = record.get("task_id"), record.get("summary")
                yield from self._results.notified(at, job, status, summary)
                yield from self._end_subagent(at, record.get("tool_use_id"), status != "completed")

    def _result(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        # A stream's messages undercount their output; only this record has the true sum.
        total = by_anthropic(record.get("usage"))
        spent = replace(total, cost=_own_cost(record, total)).beyond(agent.total)
        agent.total, agent.idle, agent.prompted = NOTHING, True, False
        agent.responses.may_be_over = True
        options = options_of(counts(record.get("usage")))
        yield from spent.told(at, is_sum=True, of_total=True, options=options)
        if record.get("terminal_reason") in _CUT_SHORT:
            yield from _end(at, agent, "interrupted")
        subtype = record.get("subtype") or "success"
        failed = record.get("is_error") or subtype != "success"
        yield from _end(at, agent, _ENDINGS.get(subtype, "error" if failed else "finished"))

    def _progress(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        """Yield what a subagent spent, which its own file may report too."""
        yield Session(Origin(at.line, at.time))
        name, inner = label(record["data"].get("agentId")), counts(record["data"].get("message"))
        if (responses := self._reported.get(name)) is None:
            self._reported.put(name, responses := Responses(is_secondhand=True))
        if inner.get("type") != "assistant":
            responses.may_be_over = True
        elif counts(inner.get("message")).get("usage"):
            responses.begun_by(inner)
            made = replace(at, time=seconds(inner.get("timestamp")) or at.time)
            yield from responses.usages(inner["message"], made)

    def _queued(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        text = record.get("content")
        if isinstance(text, str) and text.startswith("<task-notification>"):
            yield from self._results.notices(at, text)

    def _attachment(self, record: Record, at: Origin, agent: _Agent) -> Iterator[Event]:
        attachment = record["attachment"]
        if attachment.get("type") == "hook_stopped_continuation":
            agent.halted = not agent.replied  # after a reply, there is nothing left to halt
            yield from _halt(at, agent)
        elif attachment.get("type") == "queued_command":
            text = text_of(attachment.get("prompt"))
            if text.startswith("<task-notification>"):
                yield from self._results.notices(at, text)
            elif attachment.get("commandMode") == "prompt":
                # The user typed it while the agent worked.
                yield from _facts(record, at, agent)
                yield from _prompt(at, agent, text)

    def _end_subagent(self, at: Origin, call: Any, failed: object) -> Iterator[Event]:
        """End a subagent. In a stream, its name is the id of the call that started it."""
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
    agent.working, agent.slash_command, agent.responses.may_be_over = True, "", True
    agent.replied = agent.halted = agent.idle = agent.prompted = False
    yield Prompt(at, text)


def _halt(at: Origin, agent: _Agent) -> Iterator[Event]:
    if agent.halted and not agent.awaited:
        yield from _end(at, agent, "interrupted")


def _end(at: Origin, agent: _Agent, reason: Ending) -> Iterator[Event]:
    if agent.working:
        agent.working, agent.responses.may_be_over = False, True
        yield End(at, reason)


def _own_cost(result: Record, total: Spent) -> float:
    """Return the reported cost if it is for exactly these tokens, and not for subagents too."""
    for model, used in counts(result.get("modelUsage")).items():
        sent = count(used, "inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        is_this_run = (sent, count(used, "outputTokens")) == (total.input, total.output)
        # Claude Code only guesses the price of any other model.
        if is_this_run and "claude" in model:
            return amount(used, "costUSD")
    return 0.0


def _is_bookkeeping(record: Record) -> bool:
    return record.get("type") in _BOOKKEEPING


def _is_message(record: Record) -> bool:
    return record.get("type") in ("user", "assistant") and "content" in record["message"]


def _in_session_file(record: Record) -> bool:
    if "session_id" in record and "sessionId" not in record:
        return False
    if "parentUuid" in record or _OPENERS.get(record["type"]) in record:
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
    is_bookkeeping=_is_bookkeeping,
    folders=("~/.claude/projects", "$CLAUDE_CONFIG_DIR/projects"),
    process="pid-file",
    programs=("claude",),
    resume="claude --resume {session}",
)
STREAM = Format(
    name="claude-stream",
    reader=ClaudeReader,
    owns_record=_in_stream,
    is_bookkeeping=_is_bookkeeping,
    process="pid-file",
    programs=("claude",),
    resume="claude --resume {session}",
)
