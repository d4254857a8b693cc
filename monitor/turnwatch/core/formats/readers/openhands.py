"""Reads the actions and observations of OpenHands V0, and the events of its SDK.

With the SDK, only the state file beside the events has the model and the tokens.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from turnwatch.core.events import Call, Ending, Event, Origin, Result, Waiting
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import (
    Recent,
    amount,
    count,
    counts,
    integer,
    joined,
    string,
    table,
    tables,
    unique,
)
from turnwatch.core.formats.outcomes import Jobs, ReportedStatus, exited
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.spent import NOTHING, Spent, by_any_api, with_writes
from turnwatch.core.formats.tools import make_call

FILE = "base_state.json"
KEY = "base state"  # The reader gets the state file in a record with this key.

_TERMINAL = "terminal"  # There is one terminal, so only one job runs at a time.
_NUDGES = (
    "Please continue working on the task",
    "Please continue on whatever approach",
    "Your last response did not include a function call",
)
_OVER_BUDGET = re.compile(r"max(?:imum)?_? ?(?:iteration|budget)", re.I)
_ENDINGS: dict[str, Ending] = {
    "finished": "finished",
    "rejected": "finished",
    "awaiting_user_input": "finished",
    "error": "error",
    "stuck": "error",
    "stopped": "interrupted",
}
_WAITS = ("paused", "awaiting_user_confirmation", "waiting_for_confirmation")
_V0_TOOLS = {
    "run": "execute_bash",
    "run_ipython": "execute_ipython_cell",
    "browse": "fetch",
    "browse_interactive": "browser",
    "task_tracking": "task_tracker",
}
_V0_BOOKKEEPING = ("system", "recall", "change_agent_state", "condensation", "null")


class _Conversation:
    """Holds what the readers of V0 and of the SDK have in common."""

    def __init__(self) -> None:
        self._run = RunPosition()
        self._jobs = Jobs()
        self._open: Recent[str] = Recent()  # This maps each open call to its kind.

    def _user(self, at: Origin, text: str) -> Iterator[Event]:
        self._run.close_turn()
        if not text.lstrip().startswith(_NUDGES):
            yield from self._run.prompt(at, text)

    def _call(self, call: Call, said: str) -> Iterator[Event]:
        if call.kind != "finish":
            self._open.put(call.id, call.kind)
            yield from self._run.call(call)
            return
        summary = string(call.input.get("message") or call.input.get("final_thought"))
        if summary not in said:
            yield from self._run.prose(call.at, summary)
        yield from self._run.call(call)
        yield Result(call.at, call.id, "ok")
        yield from self._run.end(call.at, "finished")

    def _result(self, at: Origin, id: str, outcome: ReportedStatus) -> Iterator[Event]:
        kind = self._open.pop(id, None)
        if kind:
            self._run.close_turn()
        if kind == "wait":
            yield from self._jobs.polled(at, id, _TERMINAL, outcome)
        elif kind:
            yield from self._jobs.started(at, id, outcome)

    def _command(
        self, at: Origin, id: str, output: str, code: object, metadata: Record
    ) -> Iterator[Event]:
        if id in self._open:
            yield from self._run.session(at, cwd=string(metadata.get("working_dir")))
        if "is NOT executed" in string(metadata.get("suffix")):  # the terminal was busy
            outcome = ReportedStatus("refused", output)
        elif code == -1:
            outcome = ReportedStatus("running", output, job=_TERMINAL)
        else:
            outcome = exited(integer(code), output, _TERMINAL)
        yield from self._result(at, id, outcome)

    def _state(self, at: Origin, state: str, reason: str = "") -> Iterator[Event]:
        if state in _WAITS and self._run.running:
            yield Waiting(at)
        elif ending := _ENDINGS.get(state):
            yield from self._run.end(at, "budget" if _OVER_BUDGET.search(reason) else ending)


class _V0Reader(_Conversation):
    def __init__(self) -> None:
        super().__init__()
        self._response = ""
        self._agent = ""
        self._has_delegated = False
        # Each entry is an agent, its run, and its delegating call.
        self._delegators: list[tuple[str, RunPosition, str]] = []

    def read(self, record: Record, line: int) -> Iterator[Event]:
        delegation = None
        if record.get("observation") == "delegate" and self._delegators:
            self._agent, self._run, delegation = self._delegators.pop()
        at = Origin(line, _local_seconds(record.get("timestamp")), self._agent)
        action, given = string(record.get("action")), table(record.get("args"))
        if "observation" in record:
            yield from self._observation(at, delegation or str(record.get("cause")), record)
        elif record.get("source") == "user" and action == "message":
            yield from self._user(at, string(given.get("content")))
        elif record.get("source") == "agent" and action and action not in _V0_BOOKKEEPING:
            yield from self._action(at, action, given, record)

    def _action(self, at: Origin, action: str, given: Record, record: Record) -> Iterator[Event]:
        id, origin = str(record["id"]), table(record.get("tool_call_metadata"))
        response = table(origin.get("model_response"))
        # Each action of a response carries all of it.
        response_id = string(response.get("id")) or f"event-{id}"
        said = string(given.get("content" if action == "message" else "thought"))
        if response_id != self._response or origin.get("total_calls_in_response") == 1:
            self._response = response_id
            yield from self._run.session(at, model=string(response.get("model")))
            yield from self._run.turn(at, id)
            yield from self._run.prose(at, said, reasoning=action == "think")
            yield from self._usage(at, record, counts(response.get("usage")))
        if action == "message":
            if given.get("wait_for_response"):
                yield from self._run.end(at, "finished")
            return
        tool = string(origin.get("function_name")) or _V0_TOOLS.get(action, action)
        arguments = _requested(response, origin.get("tool_call_id")) or {
            key: value for key, value in given.items() if key != "thought"
        }
        yield from self._call(make_call(at, id, tool, arguments), said)
        if action == "delegate" and len(self._delegators) < 16:
            self._has_delegated = True
            self._delegators.append((self._agent, self._run, id))
            self._agent, self._run = f"delegate-{id}", RunPosition()

    def _usage(self, at: Origin, record: Record, usage: Record) -> Iterator[Event]:
        metrics = counts(record.get("llm_metrics"))
        # The running cost goes on to include what delegates spend, which their own runs count.
        total_cost = 0.0 if self._has_delegated else amount(metrics, "accumulated_cost")
        if usage or self._agent:
            cost = Spent(cost=total_cost).beyond(self._run.spent).cost
            return self._run.spend(at, replace(by_any_api(usage), cost=cost), of_total=True)
        total = replace(tokens(metrics.get("accumulated_token_usage")), cost=total_cost)
        return self._run.spend_up_to(at, total)

    def _observation(self, at: Origin, id: str, record: Record) -> Iterator[Event]:
        extras, output = table(record.get("extras")), string(record.get("content"))
        match record["observation"]:
            case "agent_state_changed":
                state, reason = string(extras.get("agent_state")), string(extras.get("reason"))
                yield from self._state(at, state, reason)
            case "run":
                metadata = table(extras.get("metadata"))
                code = metadata.get("exit_code", extras.get("exit_code"))
                yield from self._command(at, id, output, code, metadata)
            case "user_rejected":
                yield from self._result(at, id, ReportedStatus("refused", output))
            case "null" | "run_ipython":  # a cell's failure is only text
                yield from self._result(at, id, ReportedStatus("unknown", output))
            case kind:
                said = string(extras.get("formatted_output_and_error")) or output
                failed = kind == "error" or extras.get("error") or said.startswith("ERROR:")
                yield from self._result(at, id, ReportedStatus("failed" if failed else "ok", said))


def _local_seconds(stamp: object) -> float | None:
    """Read a time without a zone as local. Taken as UTC, live work could look hours old."""
    try:
        return datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else None
    except (ValueError, OverflowError, OSError):
        return None


def _requested(response: Record, call_id: object) -> Any:
    """Return the arguments as the model wrote them. The action's own lack the editor's verb."""
    for choice in tables(response.get("choices")):
        for call in tables(table(choice.get("message")).get("tool_calls")):
            if call.get("id") == call_id:
                return table(call.get("function")).get("arguments")
    return None


class _SdkReader(_Conversation):
    def __init__(self) -> None:
        super().__init__()
        self._saved = SavedUsage({})
        self._response: str | None = None

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at = Origin(line, _local_seconds(record.get("timestamp")), record=unique(record.get("id")))
        id = string(record.get("tool_call_id"))
        if KEY in record:
            self._saved = SavedUsage(table(record[KEY]))
            yield from self._spend(at)
        match record.get("kind"):
            case "MessageEvent":
                yield from self._message(at, record, table(record["llm_message"]))
            case "ActionEvent":
                yield from self._action(at, id, record)
            case "ObservationEvent":
                yield from self._observation(at, id, table(record["observation"]))
            case "AgentErrorEvent":
                yield from self._result(
                    at, id, ReportedStatus("failed", string(record.get("error")))
                )
            case "UserRejectObservation":
                reason = string(record.get("rejection_reason"))
                yield from self._result(at, id, ReportedStatus("refused", reason))
            case "PauseEvent":
                yield from self._state(at, "paused")
            case "ConversationErrorEvent":
                yield from self._state(at, "error", string(record.get("code")))
            case "ConversationStateUpdateEvent" if record.get("key") == "execution_status":
                yield from self._state(at, string(record.get("value")))
            case "ConversationStateUpdateEvent" if record.get("key") == "stats":
                yield from self._stats(at, counts(counts(record["value"]).get("usage_to_metrics")))

    def _message(self, at: Origin, record: Record, message: Record) -> Iterator[Event]:
        text = joined(message.get("content"))
        if record.get("source") == "user":
            yield from self._run.session(at, model=self._saved.model)
            yield from self._user(at, text)
        elif record.get("source") == "agent":
            yield from self._speak(at, record, text, string(message.get("reasoning_content")))
            self._run.close_turn()
            if text.strip():
                yield from self._run.end(at, "finished")

    def _action(self, at: Origin, id: str, record: Record) -> Iterator[Event]:
        said = joined(record.get("thought"))
        yield from self._speak(at, record, said, string(record.get("reasoning_content")))
        action = {k: v for k, v in table(record.get("action")).items() if k != "kind"}
        arguments = action or table(record.get("tool_call")).get("arguments")
        yield from self._call(make_call(at, id, string(record["tool_name"]), arguments), said)
        if record.get("action", {}) is None:  # its arguments were invalid
            yield from self._result(at, id, ReportedStatus("refused"))

    def _speak(self, at: Origin, record: Record, text: str, reasoning: str) -> Iterator[Event]:
        if text.lstrip().startswith("<think>"):  # some models repeat their reasoning there
            inline, _, text = text.partition("</think>")
            reasoning = reasoning or inline.lstrip().removeprefix("<think>")
        self._response = string(record.get("llm_response_id"))
        yield from self._run.session(at, model=self._saved.model)
        yield from self._run.turn(at, self._response)
        yield from self._spend(at)
        yield from self._run.prose(at, reasoning, reasoning=True)
        yield from self._run.prose(at, text)

    def _observation(self, at: Origin, id: str, seen: Record) -> Iterator[Event]:
        output = joined(seen.get("content") or seen.get("output"))
        failed = seen.get("is_error") or seen.get("error")
        if "exit_code" not in seen:
            yield from self._result(at, id, ReportedStatus("failed" if failed else "ok", output))
        elif failed and seen["exit_code"] is None:
            yield from self._result(at, id, ReportedStatus("refused", output))
        else:
            yield from self._command(at, id, output, seen["exit_code"], table(seen.get("metadata")))

    def _stats(self, at: Origin, metrics: Record) -> Iterator[Event]:
        yield from self._run.session(at, model=string(_main_metrics(metrics).get("model_name")))
        yield from self._run.spend_up_to(at, _total_spent(metrics))

    def _spend(self, at: Origin) -> Iterator[Event]:
        if self._response is not None:
            total = self._saved.spent_through(self._response)
            is_sum = not self._saved.lists(self._response)
            yield from self._run.spend_up_to(at, total, is_sum=is_sum)


class SavedUsage:
    def __init__(self, saved: Record) -> None:
        self.model = string(table(table(saved.get("agent")).get("llm")).get("model"))
        metrics = counts(counts(saved.get("stats")).get("usage_to_metrics"))
        self._total = _total_spent(metrics)
        self._through: dict[str, Spent] = {}
        main = _main_metrics(metrics)
        usages, costs = tables(main.get("token_usages")), main.get("costs")
        if not (isinstance(costs, list) and len(costs) == len(usages)):
            # Costs name no response and omit zeros, so they cannot be matched.
            costs = [None] * len(usages)
        so_far, response = NOTHING, ""
        for usage, cost in zip(usages, costs, strict=True):
            so_far += replace(tokens(usage), cost=amount(cost, "cost"))
            if response := string(usage.get("response_id")):
                self._through[response] = so_far
        if response:  # what a condenser spent belongs to no response
            self._through[response] = self._total

    def lists(self, response: str) -> bool:
        return response in self._through

    def spent_through(self, response: str) -> Spent:
        """Return all usage up to this response, or nothing if the file was saved before it."""
        if response and self._through:
            return self._through.get(response, NOTHING)
        return self._total


def _main_metrics(metrics: Record) -> Record:
    """Return the metrics of the agent itself, rather than of a helper such as a condenser."""
    return counts(
        metrics.get("agent") or metrics.get("default") or next(iter(metrics.values()), None)
    )


def tokens(usage: object) -> Spent:
    read, written = count(usage, "cache_read_tokens"), count(usage, "cache_write_tokens")
    sent = with_writes(count(usage, "prompt_tokens"), read, written)
    return Spent(sent, count(usage, "completion_tokens"), read, written)


def _total_spent(metrics: Record) -> Spent:
    parts = [
        replace(tokens(each.get("accumulated_token_usage")), cost=amount(each, "accumulated_cost"))
        for each in map(counts, metrics.values())
    ]
    total = sum(parts, NOTHING)
    is_whole = all(part.cost or not part.input for part in parts)
    return total if is_whole else replace(total, cost=0.0)


def _owns_v0(record: Record) -> bool:
    return (
        type(record.get("id")) is int
        and record.get("source") in ("user", "agent", "environment")
        and isinstance(record.get("action", record.get("observation")), str)
    )


def _owns_sdk(record: Record) -> bool:
    kind = record.get("kind")
    return (
        isinstance(kind, str)
        and kind.endswith("Event")
        and record.get("source") in ("user", "agent", "environment")
    )


def _array_of(owns: Callable[[Record], bool]) -> Callable[[Any], list[Record] | None]:
    def split(document: Any) -> list[Record] | None:
        match document:
            case [dict(first), *_] if owns(first):
                return list(document)
        return None

    return split


V0 = Format(
    name="openhands-v0",
    reader=_V0Reader,
    owns_record=_owns_v0,
    split_document=_array_of(_owns_v0),
    folders=("~/.openhands/sessions",),
)
SDK = Format(
    name="openhands-sdk",
    reader=_SdkReader,
    owns_record=_owns_sdk,
    split_document=_array_of(_owns_sdk),
    folders=("~/.openhands/conversations",),
)
