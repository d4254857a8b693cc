"""Reads what a model was sent and what it answered, in each of the ways that spans record it."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import label, table, tables
from turnwatch.core.formats.otlp.wire import attributes, first, numbered, structured

_REDACTED = "__REDACTED__"  # OpenInference leaves this in the place of a hidden value.
_REASONING = ("reasoning", "thinking")


class ToolRequest(Struct, frozen=True):
    """Describes a call that a model asked for."""

    id: str
    tool: str
    arguments: Any  # This is None if they were not recorded.


class ToolAnswer(Struct, frozen=True):
    """Holds a tool's result, as it was passed on to the model."""

    call: str
    output: str | None


class Message(Struct, frozen=True):
    role: str
    text: str = ""
    reasoning: str = ""
    requests: tuple[ToolRequest, ...] = ()
    answers: tuple[ToolAnswer, ...] = ()


Exchange = tuple[list[Message], list[Message]]  # These are the messages sent and received.


def exchange(flat: Record, events: list[Record]) -> Exchange:
    """Return the messages sent and received, each from the first convention that has them."""
    sent: list[Message] = []
    received: list[Message] = []
    for form in _FORMS:
        if not (sent and received):
            more = form(flat, events)
            sent, received = sent or more[0], received or more[1]
    return sent, received


def shown(value: Any) -> Any:
    return None if value == _REDACTED else value


def as_text(value: Any) -> str | None:
    """Return a value as text, or None if it was not recorded."""
    if (value := shown(value)) is None or isinstance(value, str):
        return value
    if value and isinstance(value, list) and all(_is_text_block(each) for each in value):
        return "\n".join(each["text"] for each in value)
    return msgspec.json.encode(value).decode()


def _is_text_block(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str)


def _listed(value: Any) -> list[Record]:
    value = structured(value)
    return tables(list(map(structured, value))) if isinstance(value, list) else []


def _current(flat: Record, events: list[Record]) -> Exchange:
    for event in events:
        if event.get("name") == "gen_ai.client.inference.operation.details":
            flat = attributes(event.get("attributes")) | flat
    sent, received = (_listed(flat.get(f"gen_ai.{side}.messages")) for side in ("input", "output"))
    return list(map(_of_parts, sent)), list(map(_of_parts, received))


def _of_parts(message: Record) -> Message:
    parts = tables(message.get("parts"))

    def of(*types: str) -> Iterator[Record]:
        return (part for part in parts if part.get("type") in types)

    def words(*types: str) -> str:
        return "\n".join(filter(None, (as_text(part.get("content")) for part in of(*types))))

    return Message(
        label(message.get("role")),
        words("text"),
        words(*_REASONING),
        tuple(
            ToolRequest(label(part.get("id")), label(part.get("name")), part.get("arguments"))
            for part in of("tool_call")
        ),
        tuple(
            ToolAnswer(label(part.get("id")), as_text(first(part, "response", "result")))
            for part in of("tool_call_response")
        ),
    )


def _message(role: Any, content: Any, call: Any, requests: list[Record]) -> Message:
    """Build a message of the older conventions, which all follow OpenAI's chat messages."""
    if role == "tool":
        return Message("tool", answers=(ToolAnswer(label(call), as_text(content)),))
    return Message(label(role), as_text(content) or "", requests=tuple(map(_request, requests)))


def _request(given: Record) -> ToolRequest:
    flat = {key.rpartition(".")[2]: value for key, value in given.items()}
    flat |= table(given.get("function"))
    return ToolRequest(label(flat.get("id")), label(flat.get("name")), shown(flat.get("arguments")))


def _events(flat: Record, events: list[Record]) -> Exchange:
    """Read the convention of one event a message. Pydantic AI put them all in one attribute."""
    bodies = [(label(body.get("event.name")), body) for body in _listed(flat.get("events"))]
    for event in events:
        body = attributes(event.get("attributes"))
        inner = structured(body.get("gen_ai.event.content"))
        bodies.append((label(event.get("name")), inner if isinstance(inner, dict) else body))
    sent, received = [], []
    for name, body in bodies:
        match name.split("."):
            case ["gen_ai", "choice"]:
                said = structured(body.get("message", body))
                said = said if isinstance(said, dict) else {"content": said}
                received.append(_of_body("assistant", said))
            case ["gen_ai", role, "message"]:
                sent.append(_of_body(role, body))
    return sent, received


def _of_body(role: str, body: Record) -> Message:
    return _message(role, body.get("content"), body.get("id"), _listed(body.get("tool_calls")))


def _indexed(flat: Record, _: list[Record]) -> Exchange:
    def message(m: Record) -> Message:
        calls = numbered(m, "tool_calls")
        return _message(m.get("role"), m.get("content"), m.get("tool_call_id"), calls)

    sent, received = (numbered(flat, f"gen_ai.{side}") for side in ("prompt", "completion"))
    return list(map(message, sent)), list(map(message, received))


def _openinference(flat: Record, _: list[Record]) -> Exchange:
    def message(m: Record) -> Message:
        blocks = numbered(m, "message.contents")
        texts = (
            as_text(block.get("message_content.text"))
            for block in blocks
            if block.get("message_content.type") not in _REASONING
        )
        content = first(m, "message.content") or "\n".join(filter(None, texts)) or None
        calls = numbered(m, "message.tool_calls")
        return _message(m.get("message.role"), content, m.get("message.tool_call_id"), calls)

    sent, received = (numbered(flat, f"llm.{side}_messages") for side in ("input", "output"))
    return list(map(message, sent)), list(map(message, received))


_FORMS: tuple[Callable[[Record, list[Record]], Exchange], ...] = (
    _current,
    _openinference,
    _indexed,
    _events,
)
