"""Harbor's Agent Trajectory Interchange Format, in which Devin also exports a session."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from monitor.core.events import Call, Event, Origin, Result
from monitor.core.formats import codex_output
from monitor.core.formats.base import Format, Record
from monitor.core.formats.content import Recent, seconds
from monitor.core.formats.fields import count, joined, string, table, tables
from monitor.core.formats.jobs import Jobs, Reported, exited
from monitor.core.formats.progress import Progress
from monitor.core.formats.tools import make_call
from monitor.core.formats.trailers import command_outcome, tool_status

# ATIF has no field for an exit code, but some agents write one around the output.
_DEVIN_HEADER = re.compile(r"Output from command in shell (\S+):\n")
_DEVIN_TRAILER = re.compile(r"Exit code: (-?\d{1,10})")
_ONLY_JOB = "terminal"  # of an agent whose polls name none
_TERMINUS_KEYSTROKES = re.compile(r"<keystrokes[^<>]*>((?:[^<]|<(?!/?keystrokes))*+)</keystrokes>")
_TERMINUS_DOUBT = "Are you sure you want to mark the task as complete?"


def _split(document: Any) -> list[Record] | None:
    match document:
        case {"schema_version": str(version), "steps": list()} if version.startswith("ATIF"):
            return list(_records(document, ""))
    return None


def _records(trajectory: Record, agent: str) -> Iterator[Record]:
    """A step's observation is a record of its own, as it may be written after the step."""
    steps, embedded = trajectory.get("steps"), trajectory.get("subagent_trajectories")
    subagents = {
        str(subagent.get("trajectory_id")): subagent
        for subagent in (embedded if isinstance(embedded, list) else ())
        if isinstance(subagent, dict)
    }
    yield {"of": agent, "agent": trajectory.get("agent")}
    for step in steps if isinstance(steps, list) else ():
        if not isinstance(step, dict):
            yield {"of": agent, "step": [step]}  # which the reader refuses, so it is counted
        elif not step.get("is_copied_context"):
            yield {"of": agent, "step": {k: v for k, v in step.items() if k != "observation"}}
            if observation := step.get("observation"):
                for id in _referred(observation):
                    if id in subagents:
                        yield from _records(subagents.pop(id), id)
                yield {"of": agent, "observation": observation}


def _referred(observation: Any) -> list[str]:
    try:
        results = tables(observation.get("results"))
        references = [ref for r in results for ref in tables(r.get("subagent_trajectory_ref"))]
    except (TypeError, AttributeError):
        return []
    return [str(reference.get("trajectory_id")) for reference in references]


class _Reader:
    def __init__(self) -> None:
        self._agents: Recent[_Agent] = Recent()

    def read(self, record: Record, line: int) -> Iterator[Event]:
        name = record["of"]
        if "agent" in record:
            self._agents.put(name, _Agent(name))
        return self._agents[name].read(record, line)


class _Agent:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._program = ""
        self._run = Progress()
        self._jobs = Jobs()
        self._has_begun = False
        self._open: dict[str, Call] = {}  # the latest step's calls
        self._time: float | None = None

    def read(self, record: Record, line: int) -> Iterator[Event]:
        step = table(record.get("step"))
        if step:
            self._time = seconds(step.get("timestamp"))
        at = Origin(line, self._time, self._agent)
        if "agent" in record:
            about = table(record["agent"])
            self._program = string(about.get("name")).lower()
            yield from self._run.session(at, model=string(about.get("model_name")))
        elif "observation" in record:
            yield from self._observe(at, tables(table(record["observation"]).get("results")))
        else:
            yield from self._close_step(at)
            yield from self._step(at, step)

    def _step(self, at: Origin, step: Record) -> Iterator[Event]:
        message = joined(step.get("message"))
        # A benchmark is one run, whatever its scaffold says later. Devin talks to a person.
        if step.get("source") == "user" and (not self._has_begun or "devin" in self._program):
            self._has_begun = True
            yield from self._run.prompt(at, message)
        if step.get("source") != "agent":
            return
        self._has_begun = True
        requests = tables(step.get("tool_calls"))
        if not requests and self._program.startswith("terminus"):
            message, requests = _terminus_reply(message)
        yield from self._run.session(at, model=string(step.get("model_name")))
        yield from self._run.turn(at, str(at.line))
        yield from self._run.prose(at, string(step.get("reasoning_content")), reasoning=True)
        yield from self._run.prose(at, message)
        metrics = table(step.get("metrics"))
        spent = count(metrics, "prompt_tokens"), count(metrics, "completion_tokens")
        yield from self._run.spend(at, *spent)
        for number, request in enumerate(requests):
            id = string(request.get("tool_call_id")) or f"record-{at.line}/{number}"
            call = make_call(at, id, string(request["function_name"]), request.get("arguments"))
            self._open[id] = call
            if call.kind == "finish" and (summary := string(call.input.get("message"))) != message:
                yield from self._run.prose(at, summary)
            yield from self._run.call(call)
        # Terminus asks again before it stops, so only its observation tells.
        is_last = not requests or any(call.kind == "finish" for call in self._open.values())
        if is_last and not self._program.startswith("terminus"):
            yield from self._run.end(at, "finished")

    def _observe(self, at: Origin, results: list[Record]) -> Iterator[Event]:
        is_finishing = any(call.kind == "finish" for call in self._open.values())
        unpaired = []
        for result in results:
            text = joined(result.get("content"))
            if call := self._open.pop(string(result.get("source_call_id")), None):
                yield from self._result(at, call, text)
            else:
                unpaired.append(text)
            is_finishing = is_finishing and _TERMINUS_DOUBT not in text
        # Results without ids come one for each call, or as one screen for the whole step.
        calls = list(self._open.values())
        if len(unpaired) != len(calls):
            calls = [call for call in calls if call.kind != "finish"][-1:] if unpaired else []
            unpaired = ["\n".join(unpaired)]
        yield from self._close_step(at, but=calls)
        for call, text in zip(calls, unpaired, strict=False):
            yield from self._result(at, call, text)
        if is_finishing:
            yield from self._run.end(at, "finished")

    def _close_step(self, at: Origin, but: list[Call] | None = None) -> Iterator[Event]:
        unanswered, self._open = self._open, {}
        for call in but or ():
            del unanswered[call.id]
        return (Result(at, id, "unknown") for id in unanswered)

    def _result(self, at: Origin, call: Call, text: str) -> Iterator[Event]:
        if call.kind not in ("shell", "wait"):
            yield Result(at, call.id, tool_status(text), text)
            return
        outcome = _outcome(text, self._program)
        if call.kind == "wait":
            job = str(call.input.get("shell_id", call.input.get("session_id", _ONLY_JOB)))
            yield from self._jobs.polled(at, call.id, job, outcome)
        else:
            yield from self._jobs.started(at, call.id, outcome)


def _outcome(text: str, program: str) -> Reported:
    output, _, last = text.rstrip().rpartition("\n")
    if header := _DEVIN_HEADER.match(text):
        if trailer := _DEVIN_TRAILER.fullmatch(last):
            return exited(int(trailer[1]), output[header.end() :].rstrip("\n"), header[1])
        return Reported("running", text[header.end() :], job=header[1])
    if "codex" in program:
        return codex_output.outcome_of(text)
    if program.startswith("terminus"):  # its results are a screen, all written by the commands
        return Reported("unknown", text)
    status, output, code = command_outcome(text)
    return Reported(status, output, code, _ONLY_JOB)


def _terminus_reply(message: str) -> tuple[str, list[Record]]:
    """The prose and calls of a reply that Terminus recorded raw, as JSON or as XML."""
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
    reader=_Reader,
    split_document=_split,
    folders=("~/.local/share/devin/cli/transcripts",),
    has_exit_codes=False,
)
