"""Reads Harbor's Agent Trajectory Interchange Format, in which Devin also exports sessions."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from turnwatch.core.events import Call, Ending, Event, Origin
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    TOTALS,
    Recent,
    amount,
    count,
    counts,
    joined,
    seconds,
    string,
    table,
    tables,
)
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.readers.atif_codex import Codex
from turnwatch.core.formats.readers.atif_tools import ClaudeCode, MiniSwe, OpenClaw, Terminus, Tools
from turnwatch.core.formats.spent import Spent, by_anthropic

# The class is chosen by a part of the agent's name.
_TOOLS: dict[str, type[Tools]] = {
    "claude": ClaudeCode,
    "codex": Codex,
    "mini-swe": MiniSwe,
    "openclaw": OpenClaw,
    "terminus": Terminus,
}
_TOTAL_COST = "total_cost_usd"
_ENDINGS: dict[str, Ending] = {"error": "error", "aborted": "interrupted"}
_TERMINUS_KEYSTROKES = re.compile(r"<keystrokes[^<>]*>((?:[^<]|<(?!/?keystrokes))*+)</keystrokes>")
_TERMINUS_DOUBT = "Are you sure you want to mark the task as complete?"


def _split(document: Any) -> list[Record] | None:
    match document:
        case {"schema_version": str(version), "steps": list()} if version.startswith("ATIF"):
            return _with_totals(list(_records(document, "")), _own_totals(document))
    return None


def _own_totals(document: Record) -> Record:
    """Return the document's totals, without the cost if that may include another run's."""
    totals, steps = counts(document.get("final_metrics")), map(counts, document["steps"])
    if document.get("subagent_trajectories") or any(
        step.get("is_copied_context") or _referred(step.get("observation")) for step in steps
    ):
        return {key: value for key, value in totals.items() if key != _TOTAL_COST}
    return totals


def _with_totals(records: list[Record], totals: Record) -> list[Record]:
    """Attach the totals to the last turn. Token totals count only if no step has its own."""
    steps = [record for record in records if isinstance(record.get("step"), dict)]
    turns = [record for record in steps if record["step"].get("source") == "agent"]
    if any(record["step"].get("metrics") for record in turns):
        totals = {_TOTAL_COST: totals[_TOTAL_COST]} if _TOTAL_COST in totals else {}
    if totals and turns:
        turns[-1][TOTALS] = totals
    return records


def _records(trajectory: Record, agent: str) -> Iterator[Record]:
    """Yield the records. An observation is one of its own, since it may be written later."""
    steps, embedded = trajectory.get("steps"), trajectory.get("subagent_trajectories")
    subagents = {
        str(subagent.get("trajectory_id")): subagent
        for subagent in (embedded if isinstance(embedded, list) else ())
        if isinstance(subagent, dict)
    }
    yield {"of": agent, "agent": trajectory.get("agent")}
    for step in steps if isinstance(steps, list) else ():
        if not isinstance(step, dict):
            # The reader refuses this record, so it is counted as skipped.
            yield {"of": agent, "step": [step]}
        elif step.get("is_copied_context"):
            continue
        elif isinstance(extra := step.get("extra"), dict) and _is_answer(extra):
            yield {"of": agent, "answer": step}
        else:
            yield {"of": agent, "step": {k: v for k, v in step.items() if k != "observation"}}
            if observation := step.get("observation"):
                for id in _referred(observation):
                    if id in subagents:
                        yield from _records(subagents.pop(id), id)
                yield {"of": agent, "observation": observation}


def _is_answer(extra: Record) -> bool:
    """Whether a step is a tool's result, which OpenClaw records in the agent's name."""
    return extra.get("openclaw_role") == "toolResult"


def _referred(observation: Any) -> list[str]:
    try:
        results = tables(observation.get("results"))
        references = [ref for r in results for ref in tables(r.get("subagent_trajectory_ref"))]
    except (TypeError, AttributeError):
        return []
    return [str(reference.get("trajectory_id")) for reference in references]


class _AtifReader:
    def __init__(self) -> None:
        self._agents: Recent[_AtifAgent] = Recent()

    def read(self, record: Record, line: int) -> Iterator[Event]:
        name = record["of"]
        if "agent" in record:
            self._agents.put(name, _AtifAgent(name))
        return self._agents[name].read(record, line)


class _AtifAgent:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._program = ""
        self._run = RunPosition()
        self._tools = Tools()
        # This is set if the latest step had a response's words, but not yet its calls.
        self._owes_calls = False
        self._has_begun = False
        self._total_cost_fits = True  # This holds while the total cost covers exactly one run.
        self._open: dict[str, Call] = {}  # These are the latest step's calls.
        self._time: float | None = None

    def read(self, record: Record, line: int) -> Iterator[Event]:
        step = table(record.get("step", record.get("answer")))
        if step:
            self._time = seconds(step.get("timestamp"))
        at = Origin(line, self._time, self._agent)
        if "agent" in record:
            about = table(record["agent"])
            self._program = string(about.get("name")).lower()
            self._tools = next((_TOOLS[name] for name in _TOOLS if name in self._program), Tools)()
            model, cwd = string(about.get("model_name")), table(about.get("extra")).get("cwd")
            yield from self._run.session(at, model=model, cwd=string(cwd))
        elif "answer" in record:
            extra = table(step["extra"])
            if call := self._open.pop(string(extra.get("tool_call_id")), None):
                yield from self._tools.results(at, call, joined(step.get("message")), extra)
        elif "observation" in record:
            yield from self._observe(at, tables(table(record["observation"]).get("results")))
        else:
            yield from self._close_step(at)
            if step.get("source") == "user":
                yield from self._user(at, joined(step.get("message")))
            elif step.get("source") == "agent":
                yield from self._step(at, step, counts(record.get(TOTALS)))

    def _user(self, at: Origin, message: str) -> Iterator[Event]:
        yield from self._tools.told(at, message)
        # Devin's total spans its prompts. Claude Code's stops at the reply before a wake-up.
        is_woken = "claude" in self._program and not self._run.running
        if self._has_begun and (is_woken or "devin" in self._program):
            self._total_cost_fits = False
        # A benchmark is one run, whatever its scaffold says later. Devin talks to a person.
        if (not self._has_begun or "devin" in self._program) and self._tools.is_prompt(message):
            self._has_begun = True
            yield from self._run.prompt(at, message)

    def _step(self, at: Origin, step: Record, totals: Record) -> Iterator[Event]:
        self._has_begun = True
        message, requests = joined(step.get("message")), tables(step.get("tool_calls"))
        metrics, reason = counts(step.get("metrics")), counts(step.get("extra")).get("stop_reason")
        if not requests and self._program.startswith("terminus"):
            message, requests = _terminus_reply(message)
        yield from self._run.session(at, model=string(step.get("model_name")))
        if metrics or not self._owes_calls:
            yield from self._run.turn(at, str(at.line))
        self._owes_calls = reason == "tool_use" and not requests
        yield from self._run.prose(at, string(step.get("reasoning_content")), reasoning=True)
        yield from self._run.prose(at, message)
        yield from self._spend(at, metrics, totals)
        for number, request in enumerate(requests):
            id = string(request.get("tool_call_id")) or f"record-{at.line}/{number}"
            tool = string(request["function_name"])
            calls = self._tools.calls(at, id, tool, request.get("arguments"))
            call = self._open[id] = calls[0]
            if call.kind == "finish" and (summary := string(call.input.get("message"))) != message:
                yield from self._run.prose(at, summary)
            for call in calls:
                yield from self._run.call(call)
        # Terminus asks for confirmation before it stops, so only its observation shows the end.
        is_last = not requests or any(call.kind == "finish" for call in self._open.values())
        if is_last and not self._owes_calls and not self._program.startswith("terminus"):
            yield from self._run.end(at, _ENDINGS.get(str(reason), "finished"))

    def _spend(self, at: Origin, metrics: Record, totals: Record) -> Iterator[Event]:
        extra = counts(metrics.get("extra"))
        theirs = by_anthropic(extra)
        sent, read = count(metrics, "prompt_tokens"), count(metrics, "cached_tokens")
        written = theirs.cache_write or count(extra, "cache_creation_tokens")
        # The format counts cached tokens within the prompt's. OpenClaw does not.
        sent = sent + read + written if "openclaw" in self._program else sent
        output, cost = count(metrics, "completion_tokens"), amount(metrics, "cost_usd")
        yield from self._run.spend(
            at, Spent(sent, output, read, written, theirs.cache_write_1h, cost)
        )
        if totals:
            total = Spent(
                count(totals, "total_prompt_tokens"),
                count(totals, "total_completion_tokens"),
                count(totals, "total_cached_tokens"),
                count(totals.get("extra"), "total_cache_creation_input_tokens"),
                cost=amount(totals, _TOTAL_COST) if self._total_cost_fits else 0.0,
            )
            yield from self._run.spend_up_to(at, total)

    def _observe(self, at: Origin, results: list[Record]) -> Iterator[Event]:
        asked = list(self._open.values())
        texts: dict[str, str] = {}
        unpaired = []
        for result in results:
            id, text = string(result.get("source_call_id")), joined(result.get("content"))
            if id in self._open and id not in texts:
                texts[id] = text
            else:
                unpaired.append(text)
        is_doubted = any(_TERMINUS_DOUBT in text for text in (*texts.values(), *unpaired))
        # Results without ids come one for each call, or as one screen for the whole step.
        calls = [call for call in asked if call.id not in texts]
        if len(unpaired) != len(calls):
            calls = [call for call in calls if call.kind != "finish"][-1:] if unpaired else []
            unpaired = ["\n".join(unpaired)]
        texts |= {call.id: text for call, text in zip(calls, unpaired, strict=False)}
        self._open = {}
        for call in asked:
            if call.id in texts:
                yield from self._tools.results(at, call, texts[call.id], {})
            else:
                yield from self._tools.unanswered(at, call)
        if not is_doubted and any(self._tools.finishes(c, texts.get(c.id, "")) for c in asked):
            yield from self._run.end(at, "finished")

    def _close_step(self, at: Origin) -> Iterator[Event]:
        unanswered, self._open = self._open, {}
        for call in unanswered.values():
            yield from self._tools.unanswered(at, call)


def _terminus_reply(message: str) -> tuple[str, list[Record]]:
    """Return the prose and calls of a reply that Terminus recorded raw, as JSON or as XML."""
    try:
        reply = msgspec.json.decode(message[message.index("{") : message.rindex("}") + 1])
        prose = joined([reply["analysis"], reply.get("plan")])
        commands, is_complete = tables(reply.get("commands")), reply.get("task_complete") is True
    except (ValueError, KeyError, TypeError):
        prose = message.partition("<commands>")[0]
        commands = [{"keystrokes": keys} for keys in _TERMINUS_KEYSTROKES.findall(message)]
        is_complete = "<task_complete>true</task_complete>" in message
    calls: list[Record] = [{"function_name": "bash_command", "arguments": c} for c in commands]
    return prose, calls + [{"function_name": "mark_task_complete"}] * is_complete


FORMAT = Format(
    name="atif",
    reader=_AtifReader,
    split_document=_split,
    folders=("~/.local/share/devin/cli/transcripts",),
    has_exit_codes=False,
)
