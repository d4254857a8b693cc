"""Reads GitHub Copilot CLI's events.jsonl, which its subagents share."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from turnwatch.core.events import Call, Event, Origin, Waiting
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    Recent,
    amount,
    count,
    counts,
    integer,
    label,
    seconds,
    string,
    table,
    tables,
    unique,
)
from turnwatch.core.formats.outcomes import Jobs, ReportedStatus, exited
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.spent import NOTHING, Spent
from turnwatch.core.formats.tools import make_call

_FAMILIES = ("session.", "user.", "assistant.", "tool.", "subagent.", "system.")
_BOOKKEEPING = (
    "hook.",
    "session.compaction_",
    "session.usage_",
    "session.mode_changed",
    "session.permissions_changed",
    "assistant.turn_",
    "subagent.started",
    "subagent.configured",
    "system.message",
    "tool.execution_start",  # The request has already reported the call.
)
_MAX_UNSPENT = 100
_PROVIDER = "github-copilot"
_NANO_AIU_A_DOLLAR = 1e11
_NOT_A_PERSON = ("skill", "system", "autopilot", "instruction", "hook")
# Only the first line is searched, since the project's own instructions are quoted further down.
_MODE = re.compile(r".*?You are (?:running in non-interactive mode|(?P<attended>an interactive ))")
_EXITED = re.compile(
    r"<(?:shellId: (?P<job>\S+) completed|(?:command with id: (?P<id>\S+) )?exited)"
    r" with exit code (?P<code>-?\d{1,10})>"
)
_RUNNING = re.compile(
    r"<command (?:started in [\w ]{1,30} )?with (?:shellId|sessionId|id): (?P<job>[^\s>]+)"
    r"(?:>| is still running|\. )"
)


def _owns(record: Record) -> bool:
    kind = record.get("type")
    if not (isinstance(kind, str) and isinstance(data := record.get("data"), dict)):
        return False
    return data.get("producer") == "copilot-agent" or (
        kind.startswith(_FAMILIES) and "parentId" in record
    )


def _is_bookkeeping(record: Record) -> bool:
    return record.get("ephemeral") is True or record["type"].startswith(_BOOKKEEPING)


class _CopilotReader:
    def __init__(self) -> None:
        self._root = RunPosition()
        self._subagents: Recent[RunPosition] = Recent()
        self._jobs = Jobs()
        self._open: Recent[Call] = Recent()
        # Each agent's usage waits here, with its model, until the response begins.
        self._unspent: Recent[list[tuple[str, Spent]]] = Recent()
        self._by_model: Recent[Spent] = Recent()
        self._records_usage = False
        self._provider = _PROVIDER
        self._has_replied = False  # This is set if the root's latest response asked for no tools.

    def read(self, record: Record, line: int) -> Iterator[Event]:
        data = table(record.get("data"))
        agent = string(record.get("agentId") or data.get("parentToolCallId"))
        at = Origin(line, seconds(record.get("timestamp")), agent, unique(record.get("id")))
        if agent and agent not in self._subagents:
            self._subagents.put(agent, RunPosition())
        run = self._subagents[agent] if agent else self._root
        match record.get("type"):
            case "session.start" | "session.resume" | "session.context_changed":
                cwd = string(table(data.get("context")).get("cwd") or data.get("cwd"))
                id, model = string(data.get("sessionId")), _model(data.get("selectedModel"))
                yield from run.session(at, id=id, cwd=cwd, model=model, provider=self._provider)
            case "session.title_changed":
                yield from run.session(at, title=label(data.get("title")))
            case "session.model_change" | "session.auto_mode_resolved":
                model = _model(data.get("newModel") or data.get("chosenModel"))
                yield from run.session(at, model=model)
            case "system.message" if mode := _MODE.match(string(data.get("content"))):
                yield from run.session(at, interactive=bool(mode["attended"]))
            case "user.message":
                run.close_turn()
                is_injected = string(data.get("source")).startswith(_NOT_A_PERSON)
                if not (is_injected or data.get("isAutopilotContinuation")):
                    yield from run.prompt(at, string(data.get("content")))
            case "assistant.turn_start":
                run.close_turn()
            case "assistant.message":
                yield from self._message(at, run, data)
            case "session.usage_record":
                yield from self._note_usage(at, run, counts(data.get("usage")))
            case "assistant.turn_end":
                yield from self._spend(at)
                run.close_turn()
                if self._has_replied and not agent:
                    self._has_replied = False
                    yield from run.end(at, "finished")
            case "tool.execution_start" if not data.get("isUserRequested"):
                yield from self._call(at, run, data, string(data["toolName"]))
            case "tool.execution_complete":
                run.close_turn()
                yield from self._result(at, data)
            case "system.notification":
                yield from self._notification(at, table(data.get("kind")))
            case "permission.requested" | "user_input.requested":
                yield Waiting(at)
                if agent:  # the person is asked through the root, which waits too
                    yield Waiting(Origin(line, at.time, record=at.record))
            case "session.task_complete":
                yield from run.prose(at, string(data.get("summary")))
                yield from run.end(at, "finished")
            case "subagent.completed" | "subagent.failed" as kind:
                agent = agent or string(data.get("toolCallId"))
                if subagent := self._subagents.pop(agent, None):
                    at = Origin(line, at.time, agent, at.record)
                    yield from subagent.end(at, "error" if "failed" in kind else "finished")
            case "session.error":
                yield from run.end(at, "error")
            case "abort":
                yield from run.end(at, "interrupted")
            case "session.shutdown":
                yield from self._shutdown(at, data)
            case "result":
                # This last line of `--output-format json` is the first to name the session.
                yield from run.session(at, id=string(record.get("sessionId")))
                yield from run.end(at, "error" if record.get("exitCode") else "interrupted")

    def _note_usage(self, at: Origin, run: RunPosition, usage: Record) -> Iterator[Event]:
        own_key = usage.get("isByok") and (label(usage.get("modelProvider")) or "other")
        self._provider = own_key or _PROVIDER
        yield from run.session(at, provider=self._provider)
        charged = usage.get("copilotUsage") or usage
        spent = replace(_spent(usage), cost=amount(charged, "totalNanoAiu", _NANO_AIU_A_DOLLAR))
        waiting = self._unspent.get(at.agent, [])
        self._unspent.put(at.agent, [*waiting, (label(usage.get("model")), spent)])
        self._records_usage = True
        if len(waiting) >= _MAX_UNSPENT:
            yield from self._spend(at)

    def _spend(self, at: Origin, output_tokens: int = 0, model: str = "") -> Iterator[Event]:
        """Yield an agent's usage. The root adds it all up, as final totals include subagents."""
        otherwise = [] if self._records_usage else [(model, Spent(output=output_tokens))]
        for name, spent in self._unspent.pop(at.agent, otherwise):
            self._by_model.put(name, self._by_model.get(name, NOTHING) + spent)
            yield from self._root.spend(at, spent, _model(name))

    def _message(self, at: Origin, run: RunPosition, data: Record) -> Iterator[Event]:
        requests = tables(data.get("toolRequests"))
        only_fetches = {request.get("name") for request in requests} == {"read_agent"}
        if only_fetches and not any(map(data.get, ("model", "content", "outputTokens"))):
            # Copilot fetches a finished subagent's answer by itself, with no request to the model.
            for id in (string(request["toolCallId"]) for request in requests):
                self._open.put(id, make_call(at, id, "read_agent", None))
            return
        yield from run.session(at, model=_model(data.get("model")))
        yield from run.turn(at)
        yield from run.prose(at, string(data.get("reasoningText")), reasoning=True)
        yield from run.prose(at, string(data.get("content")))
        yield from self._spend(at, count(data, "outputTokens"), label(data.get("model")))
        for request in requests:
            yield from self._call(at, run, request, string(request["name"]))
        if not at.agent:
            self._has_replied = not requests

    def _call(self, at: Origin, run: RunPosition, data: Record, tool: str) -> Iterator[Event]:
        id = string(data["toolCallId"])
        if id not in self._open:
            call = make_call(at, id, tool, data.get("arguments"))
            self._open.put(id, call)
            if not at.agent:
                self._has_replied = False
            if not run.running:
                yield from run.turn(at)
            yield from run.call(call)

    def _result(self, at: Origin, data: Record) -> Iterator[Event]:
        if not (call := self._open.pop(string(data["toolCallId"]), None)):
            return
        outcome = _outcome(call, data)
        if call.kind == "wait":
            job = str(call.input.get("shellId", call.input.get("sessionId")))
            yield from self._jobs.polled(at, call.id, job, outcome)
        else:
            yield from self._jobs.started(at, call.id, outcome)

    def _notification(self, at: Origin, kind: Record) -> Iterator[Event]:
        code = integer(kind.get("exitCode"))
        if kind.get("type") == "shell_completed" and code is not None:
            yield from self._jobs.ended(at, str(kind.get("shellId")), exited(code, ""))

    def _shutdown(self, at: Origin, data: Record) -> Iterator[Event]:
        metrics = counts(data.get("modelMetrics"))
        totals = {model: _spent(counts(each).get("usage")) for model, each in metrics.items()}
        self._unspent.clear()
        # Replace one model's known usage with its total at a time, so each gets its own event.
        known = {model: self._by_model.get(model, NOTHING) for model in totals}
        for model, total in list(totals.items())[:_MAX_UNSPENT]:
            known[model] = total
            self._by_model.put(model, total)
            yield from self._root.spend_up_to(at, sum(known.values(), NOTHING), _model(model))
        crashed = data.get("shutdownType") == "error"
        yield from self._root.end(at, "error" if crashed else "interrupted")


def _spent(usage: object) -> Spent:
    """Return the tokens only, since Copilot's `cost` counts premium requests and not dollars."""
    keys = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
    return Spent(*(count(usage, key) for key in keys))


def _model(name: object) -> str:
    return "" if name == "auto" else string(name)


def _outcome(call: Call, data: Record) -> ReportedStatus:
    if data.get("success") is False:
        error = table(data.get("error"))
        was_refused = error.get("code") in ("denied", "rejected")
        return ReportedStatus("refused" if was_refused else "failed", string(error.get("message")))
    result = table(data.get("result"))
    text = string(result.get("content"))
    if call.kind not in ("shell", "wait"):
        return ReportedStatus("ok", text)
    # `success` is true for a failed command too. Only the last line is Copilot's own.
    output, _, trailer = text.rstrip().rpartition("\n")
    if running := _RUNNING.match(trailer):
        return ReportedStatus("running", output, job=running["job"])
    if ended := _EXITED.fullmatch(trailer):
        return exited(int(ended["code"]), output, ended["job"] or ended["id"] or "")
    metrics = counts(counts(data.get("toolTelemetry")).get("metrics"))
    codes = [block.get("exitCode") for block in tables(result.get("contents"))]
    for code in (*codes, metrics.get("exit_code")):
        if code is not None:
            return exited(integer(code), text)
    return ReportedStatus("unknown", text)


FORMAT = Format(
    name="copilot",
    reader=_CopilotReader,
    owns_record=_owns,
    is_bookkeeping=_is_bookkeeping,
    folders=("$COPILOT_HOME/session-state", "~/.copilot/session-state"),
    process="lock-file",
    programs=("copilot",),
    resume="copilot --resume {session}",
)
