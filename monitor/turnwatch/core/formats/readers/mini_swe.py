"""Reads mini-swe-agent's trajectory, which version 2 rewrites after every step."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from turnwatch.core.events import (
    Call,
    End,
    Ending,
    Event,
    Origin,
    Prompt,
    Prose,
    Result,
    Session,
    Turn,
)
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import amount, seconds, text_of
from turnwatch.core.formats.outcomes import command_outcome
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.readers.messages import is_message, reasoning_of
from turnwatch.core.formats.spent import Spent, by_any_api

_FENCE = re.compile(r"```(?:bash|mswea_bash_command)[ \t\r]*\n")
_SUBMITS = re.compile(r"COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT")
_REFUSALS = ("Please always provide EXACTLY ONE action", "Command not executed", "Format error")
_ENDINGS: dict[str, Ending] = {
    "Submitted": "finished",
    "LimitsExceeded": "budget",
    "TimeExceeded": "budget",
    "ContextWindowExceededError": "budget",
    "KeyboardInterrupt": "interrupted",
    "UserInterruption": "interrupted",
    "StoppedByTurnwatch": "interrupted",
}


class MiniSweReader:
    def __init__(self) -> None:
        self._started = False
        self._pending: list[str] = []
        self._account = RunPosition()

    def read(self, record: Record, line: int) -> Iterator[Event]:
        extra = record.get("extra") or {}
        at = Origin(line, seconds(extra.get("timestamp") or record.get("timestamp")))
        if "facts" in record:
            yield Session(at, **record["facts"])
        role = record.get("role")
        if role == "assistant" or "actions" in extra:
            yield from self._unanswered(at)
            yield from self._turn(at, record, extra)
        elif role == "exit":
            yield from self._unanswered(at)
            yield from self._account.spend_up_to(at, Spent(cost=amount(record, "instance_cost")))
            yield End(at, _ENDINGS.get(extra.get("exit_status") or "", "error"))
        elif role == "user" and not self._started:
            self._started = True
            yield Prompt(at, text_of(record["content"]))
        elif self._pending:
            yield self._result(at, record, extra)
        elif extra.get("interrupt_type") == "FormatError":
            # Version 2 drops the faulty response, but the model was still called.
            yield Turn(at)
            yield from self._spend(at, record, extra)

    def _turn(self, at: Origin, message: Record, extra: Record) -> Iterator[Event]:
        self._started = True
        response = _response(extra)
        yield Turn(at)
        yield from self._spend(at, message, extra)
        original = (response.get("choices") or [{}])[0].get("message") or {}
        if reasoning := reasoning_of(message) or reasoning_of(original):
            yield Prose(at, reasoning, reasoning=True)
        items = message.get("output") or [message]  # the Responses API has a list of items
        prose, blocks = _fenced("\n".join(text_of(item.get("content")) for item in items))
        if prose.strip():
            yield Prose(at, prose)
        # Version 1 runs a response's command only if there is exactly one.
        actions = extra.get("actions", [{"command": blocks[0]}] if len(blocks) == 1 else [])
        for number, action in enumerate(actions, 1):
            id, command = f"{at.line}.{number}", action["command"].strip()
            self._pending.append(id)
            yield Call(at, id, "bash", "shell", {"command": command}, command)

    def _spend(self, at: Origin, message: Record, extra: Record) -> Iterator[Event]:
        spent = by_any_api(_response(extra).get("usage") or message.get("usage"))
        return self._account.spend(at, replace(spent, cost=amount(extra, "cost") or spent.cost))

    def _result(self, at: Origin, message: Record, extra: Record) -> Result:
        id = self._pending.pop(0)  # results come in the order of the calls
        text = text_of(message.get("content") or message.get("output"))
        if (code := extra.get("returncode")) is not None:
            output, fault = extra.get("raw_output") or "", extra.get("exception_info")
            if fault == "action was not executed":
                return Result(at, id, "refused", fault)
            if code == -1:  # it timed out or could not start, so this is no real exit code
                return Result(at, id, "failed", "\n".join(filter(None, (output, fault))))
            return Result(at, id, "failed" if code else "ok", output, code)
        if text.startswith("<returncode>"):
            return Result(at, id, *command_outcome(text))
        if text.startswith("The last command <command>"):
            return Result(at, id, "failed", text)
        refused = text.startswith(_REFUSALS) or extra.get("interrupt_type") == "UserRejection"
        return Result(at, id, "refused" if refused else "unknown", text)

    def _unanswered(self, at: Origin) -> Iterator[Result]:
        """Close the calls that have no result, such as the command that submits the work."""
        pending, self._pending = self._pending, []
        return (Result(at, id, "unknown") for id in pending)


def _response(extra: Record) -> Record:
    response = extra.get("response")
    return response if isinstance(response, dict) else {}


def _fenced(text: str) -> tuple[str, list[str]]:
    """Return the prose of a response, and the commands in its fenced blocks."""
    prose, blocks, position = [], [], 0
    while fence := _FENCE.search(text, position):
        end = text.find("\n```", fence.end())
        if end < 0:
            break
        prose.append(text[position : fence.start()])
        blocks.append(text[fence.end() : end])
        position = end + 4
    return "".join([*prose, text[position:]]), blocks


def _facts(info: Record) -> Record:
    config = info.get("config") or {}
    agent_type = str(config.get("agent_type"))
    # Unlike its mode, which can be switched at any step, this holds for the whole run.
    attended = "Interactive" in agent_type and (config.get("agent") or {}).get("confirm_exit")
    return {
        "cwd": (config.get("environment") or {}).get("cwd") or None,
        "model": (config.get("model") or {}).get("model_name"),
        "interactive": True if attended else None,
        # The batch runner uses this agent.
        "shared": True if "ProgressTracking" in agent_type else None,
    }


def _split(document: Any) -> list[Record] | None:
    if isinstance(document, list):
        return _split_bare(document)
    info = document.get("info") or {}
    if not (
        str(document.get("trajectory_format")).startswith("mini-swe-agent")
        or "mini_version" in info
    ):
        return None
    records = list(document["messages"])
    if not records:
        return records
    # The file is reused between runs, often with the same task: the first step tells them apart.
    records[0] = records[0] | {"facts": _facts(info), "opening": records[1:3]}
    ended = isinstance(records[-1], dict) and records[-1].get("role") == "exit"
    if info.get("exit_status") and not ended:
        cost = amount(info.get("model_stats"), "instance_cost")
        records.append(_exit(info["exit_status"]) | {"instance_cost": cost})
    return records


def _split_bare(messages: list[Record]) -> list[Record] | None:
    """Split a trajectory of the earliest versions, which saved nothing but the messages."""
    if not is_message(messages[0]) or not any(
        message.get("role") == "user" and text_of(message["content"]).startswith("<returncode>")
        for message in messages
    ):
        return None
    submitted = len(messages) > 2 and _SUBMITS.search(text_of(messages[-2].get("content")))
    if submitted and not text_of(messages[-1].get("content")).startswith("<returncode>"):
        return [*messages, _exit("Submitted")]
    return messages


def _exit(status: str) -> Record:
    return {"role": "exit", "extra": {"exit_status": status}}


FORMAT = Format(
    name="mini-swe-agent",
    reader=MiniSweReader,
    # The adapter sends the same messages, one a line, after a line with the facts.
    owns_record=lambda record: "facts" in record and "trajectory_format" in record,
    split_document=_split,
    folders=(
        "~/.config/mini-swe-agent",
        "~/Library/Application Support/mini-swe-agent",
        "$XDG_CONFIG_HOME/mini-swe-agent",
        "$MSWEA_GLOBAL_CONFIG_DIR",
    ),
    programs=("mini", "mini-swe-agent"),
)
