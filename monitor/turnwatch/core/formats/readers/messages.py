"""Reads plain message lists, as the OpenAI and Anthropic APIs take them. Each is one run."""

import re
from collections.abc import Iterator
from typing import Any

from turnwatch.core.events import (
    Call,
    CallKind,
    End,
    Event,
    Origin,
    Prompt,
    Prose,
    Result,
    Session,
    Turn,
)
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import Recent, seconds, text_of
from turnwatch.core.formats.outcomes import command_outcome, tool_status
from turnwatch.core.formats.spent import by_any_api
from turnwatch.core.formats.tools import make_call

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking")
# Models without function calling are asked to write calls into their prose.
_TEXT_CALL = re.compile(r"<function=([\w.-]{1,100})>")
_TEXT_PARAMETER = re.compile(r"<parameter=([\w.-]{1,100})>")
_TEXT_RESULT = re.compile(r"EXECUTION RESULT of \[[^\]\n]{1,100}\]:\r?\n?")


class MessagesReader:
    def __init__(self) -> None:
        self._started = False
        self._model: Any = None
        self._pending: Recent[CallKind] = Recent()
        self._running = ""  # This is the command that the terminal is still busy with.
        # This is set within a response of the Responses API, which has many items.
        self._responding = False

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at = Origin(line, seconds(record.get("timestamp")))
        if (model := record.get("model")) and model != self._model:
            self._model = model
            yield Session(at, model=model)
        role = record.get("role") or record["type"]
        if role in ("assistant", "function_call", "reasoning"):
            yield from self._response(at, record)
            return
        self._responding = False
        if role in ("tool", "function"):
            yield from self._result(at, record.get("tool_call_id"), record.get("content"), None)
        elif role == "function_call_output":
            yield from self._result(at, record["call_id"], record.get("output"), None)
        elif role == "user":
            yield from self._user(at, record["content"])

    def _response(self, at: Origin, message: Record) -> Iterator[Event]:
        is_item = message.get("type") in ("function_call", "reasoning") or any(
            block.get("type") == "output_text" for block in _blocks(message.get("content"))
        )
        if not (is_item and self._responding):
            yield Turn(at)
        self._started, self._responding = True, is_item
        yield from by_any_api(message.get("usage")).told(at)
        if reasoning := reasoning_of(message):
            yield Prose(at, reasoning, reasoning=True)
        text, requests = text_of(message.get("content")), list(_requests(message))
        if not requests:
            text, requests = _written_requests(text)
        if text.strip():
            yield Prose(at, text)
        calls: list[Call] = []
        for number, (id, tool, arguments) in enumerate(requests, 1):
            calls.append(call := make_call(at, id or f"{at.line}.{number}", tool, arguments))
            if call.kind == "finish" and isinstance(reply := call.input.get("message"), str):
                yield Prose(at, reply)
            self._pending.put(call.id, call.kind)
            yield call
        if any(call.kind == "finish" for call in calls) or not (calls or is_item):
            yield End(at, "finished")

    def _user(self, at: Origin, content: Any) -> Iterator[Event]:
        if results := [block for block in _blocks(content) if block.get("type") == "tool_result"]:
            for block in results:
                failed = bool(block.get("is_error"))
                yield from self._result(at, block["tool_use_id"], block.get("content"), failed)
            return
        text = text_of(content)
        if self._pending and (header := _TEXT_RESULT.match(text)):
            yield from self._result(at, None, text[header.end() :], None)
        elif not self._started:
            self._started = True
            yield Prompt(at, text)

    def _result(self, at: Origin, id: Any, content: Any, failed: bool | None) -> Iterator[Result]:
        # Without an id, it answers the first call of the latest response that has no result.
        id = id or _first_of_latest(self._pending)
        text, kind = text_of(content), self._pending.pop(id, "unknown")
        if kind not in ("shell", "wait", "unknown"):
            said = tool_status(text)
            yield Result(at, id, "failed" if failed else said if failed is None else "ok", text)
            return
        status, output, code = command_outcome(text)
        if failed and status in ("ok", "unknown"):
            status, code = "failed", None
        yield Result(at, id, status, output, code)
        if kind == "shell" and status != "refused":
            self._running = id if status == "running" else ""
        elif kind == "wait" and code is not None and self._running:
            yield Result(at, self._running, status, output, code)
            self._running = ""


def reasoning_of(message: Record) -> str:
    for key in ("reasoning_content", "reasoning"):
        if message.get(key) and isinstance(message[key], str):
            return str(message[key])
    if message.get("type") == "reasoning":
        return text_of(message.get("summary"))
    return "\n".join(b["thinking"] for b in _blocks(message.get("content")) if b.get("thinking"))


def _first_of_latest(pending: dict[str, CallKind]) -> str:
    if not pending:
        raise ValueError("no call is waiting for this result")
    response = next(reversed(pending)).rpartition(".")[0]
    return next(id for id in pending if id.rpartition(".")[0] == response)


def _blocks(content: Any) -> list[Record]:
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def _requests(message: Record) -> Iterator[tuple[Any, str, Any]]:
    for request in message.get("tool_calls") or ():
        function = request.get("function") or request
        yield request.get("id"), function["name"], function.get("arguments")
    if function := message.get("function_call"):
        yield None, function["name"], function.get("arguments")
    if message.get("type") == "function_call":
        yield message["call_id"], message["name"], message.get("arguments")
    for block in _blocks(message.get("content")):
        if block.get("type") == "tool_use":
            yield block.get("id"), block["name"], block.get("input")


def _written_requests(text: str) -> tuple[str, list[tuple[Any, str, Any]]]:
    prose, *parts = _TEXT_CALL.split(text)
    requests: list[tuple[Any, str, Any]] = []
    for tool, body in zip(parts[::2], parts[1::2], strict=True):
        pieces = _TEXT_PARAMETER.split(body)[1:]
        values = (piece.partition("</parameter>")[0].strip("\n") for piece in pieces[1::2])
        requests.append((None, tool, dict(zip(pieces[::2], values, strict=True))))
    return prose, requests


def is_message(record: Any) -> bool:
    return record.get("role") in _ROLES and ("content" in record or "tool_calls" in record)


def _split(document: Any) -> list[Record] | None:
    whole = document if isinstance(document, dict) else {}
    messages = (whole.get("messages") or whole.get("input")) if whole else document
    if not (isinstance(messages, list) and is_message(messages[0])):
        return None
    records = list(messages)
    # A request log also holds the answer to its messages.
    response = whole["response"] if isinstance(whole.get("response"), dict) else {}
    if response.get("choices"):
        records.append(response["choices"][0]["message"] | {"usage": response.get("usage")})
    elif is_message(response):
        records.append(response)
    if model := whole.get("model") or response.get("model"):
        # The model goes on the prompt, so that the first record sets this transcript apart.
        first = next((n for n, r in enumerate(records) if r.get("role") == "user"), 0)
        records[first] = records[first] | {"model": model}
    return records


def _split_anthropic(document: Any) -> list[Record] | None:
    records = _split(document)
    if records and (
        "system" in document
        or any(
            block.get("type") in _ANTHROPIC_BLOCKS
            for record in records
            for block in _blocks(record.get("content"))
        )
    ):
        return records
    return None


OPENAI = Format(
    name="openai-messages", reader=MessagesReader, owns_record=is_message, split_document=_split
)
ANTHROPIC = Format(
    name="anthropic-messages", reader=MessagesReader, split_document=_split_anthropic
)
