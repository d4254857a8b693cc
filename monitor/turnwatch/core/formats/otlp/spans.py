"""Reduces a GenAI or OpenInference span to the fields that events are made from."""

from itertools import takewhile
from typing import Any, Literal

from msgspec import Struct

from turnwatch.core.account.prices import served_by
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import amount, count, counts, label, string, table, tables
from turnwatch.core.formats.otlp.messages import (
    Message,
    ToolAnswer,
    ToolRequest,
    as_text,
    exchange,
    shown,
)
from turnwatch.core.formats.otlp.wire import Sender, attributes, first, structured, whole
from turnwatch.core.formats.spent import Spent
from turnwatch.core.text import digest

Kind = Literal["model", "tool", "agent", "other"]
NOT_A_SPAN = (KeyError, TypeError, ValueError, OverflowError, RecursionError)

_KIND_KEYS = (
    "openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind",
)  # fmt: skip
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "text_completion", "generate_content", "completion"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
}
# These attributes show the kind of a span that names no operation.
_KIND_BY_ATTRIBUTE: dict[str, Kind] = {
    "gen_ai.tool.name": "tool",
    "gen_ai.request.model": "model",
    "agent_name": "agent",
}
_MODEL_KEYS = (
    "gen_ai.response.model", "llm.response.model_name", "llm.model_name", "gen_ai.request.model",
    "llm.request.model_name",
)  # fmt: skip
# Each kind of token has some names after "gen_ai.usage.", and one after "llm.token_count.".
_TOKENS = (
    ("input_tokens prompt_tokens", "prompt"),
    ("output_tokens completion_tokens", "completion"),
    (
        "cache_read.input_tokens cache_read_input_tokens details.cache_read_tokens",
        "prompt_details.cache_read",
    ),
    (
        "cache_write.input_tokens cache_creation.input_tokens cache_creation_input_tokens"
        " details.cache_write_tokens",
        "prompt_details.cache_write",
    ),
)
_PROVIDER_KEYS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_COST_KEYS = ("llm.cost.total", "gen_ai.usage.cost", "operation.cost")
_TOKEN_KEYS = ("gen_ai.usage.", "llm.token_count.")
# Attributes that start like this say what a span is, whose it is and what it cost.
ACCOUNTING_KEYS = (
    *(*_KIND_KEYS, *_KIND_BY_ATTRIBUTE, *_MODEL_KEYS, *_PROVIDER_KEYS, *_COST_KEYS, *_TOKEN_KEYS),
    *("gen_ai.agent.", "gen_ai.response.", "gen_ai.tool.call.id", "tool.name", "metadata"),
)
_FINAL_REASONS = ("stop", "end_turn")
_ERROR = (2, "STATUS_CODE_ERROR")


class Reply(Struct, frozen=True):
    """Holds a model's response, and only the end of its request, which repeats the whole run."""

    model: str
    provider: str
    spent: Spent | None  # This is None if usage was not recorded.
    prompt: str
    answers: tuple[ToolAnswer, ...]  # These answer the calls of the previous response.
    results: int  # This counts the tool results sent since the user last spoke.
    said: Message
    is_final: bool
    is_recorded: bool  # If this is set and there is no content, the model really said nothing.

    @property
    def has_content(self) -> bool:
        asked = any(request.arguments is not None for request in self.said.requests)
        return bool(asked or self.said.text or self.said.reasoning)


class ToolRun(Struct, frozen=True):
    request: ToolRequest
    output: str | None  # This is None if it was not recorded.
    exit_code: int | None


class Span(Struct, frozen=True, kw_only=True):
    trace: str
    id: str
    parent: str
    line: int
    start: int  # nanoseconds
    end: int
    kind: Kind
    sender: Sender
    failed: bool
    # A span's ancestors arrive after it, so until then these two tell whose it is.
    actor: str = ""  # This differs between agents.
    nest: str = ""  # This identifies the tool call within which its graph runs.
    reply: Reply | None = None
    execution: ToolRun | None = None


def span_of(raw: Record, sender: Sender, line: int) -> Span:
    """Read a raw span, or raise one of the errors in NOT_A_SPAN."""
    flat, events = attributes(raw.get("attributes")), tables(raw.get("events"))
    status, graph = table(raw.get("status")), counts(structured(flat.get("metadata")))
    kind = _kind(flat)
    if kind == "agent" and "langgraph_node" in graph:
        kind = "other"  # It is one step of a graph, which only has "agent" in its name.
    trace, id = string(raw["traceId"]).lower(), string(raw["spanId"]).lower()
    if not (trace and id):
        raise ValueError("a span has no id")
    parent = string(raw.get("parentSpanId")).lower()
    start = whole(raw.get("startTimeUnixNano"))
    actor = label(first(flat, "gen_ai.agent.call.id", "gen_ai.agent.name"))
    return Span(
        trace=f"{trace}-{sender.launch}" if sender.launch else trace,
        id=id,
        parent=parent if parent.strip("0") else "",
        line=line,
        start=start,
        end=max(start, whole(raw.get("endTimeUnixNano"))),
        kind=kind,
        sender=sender,
        failed=status.get("code") in _ERROR or "error.type" in flat,
        actor=actor or ("graph" if graph.get("langgraph_node") else ""),
        nest=_nest(label(graph.get("langgraph_checkpoint_ns"))),
        reply=_reply(flat, events) if kind == "model" else None,
        execution=_execution(flat, label(raw.get("name")), status) if kind == "tool" else None,
    )


def _kind(flat: Record) -> Kind:
    if named := [label(flat[key]).lower() for key in _KIND_KEYS if key in flat]:
        return next((_KINDS[name] for name in named if name in _KINDS), "other")
    return next((kind for key, kind in _KIND_BY_ATTRIBUTE.items() if key in flat), "other")


def _nest(namespace: str) -> str:
    """Identify the enclosing tool call in a LangGraph namespace such as "tools:ID|model:ID"."""
    outer = namespace.split("|")[:-1]
    while outer and not outer[-1].startswith("tools:"):
        outer.pop()
    return digest(*outer)[:16] if outer else ""


def _reply(flat: Record, events: list[Record]) -> Reply:
    sent, received = exchange(flat, events)
    said = received[0] if received else Message("assistant")
    latest = takewhile(lambda message: message.role != "assistant", reversed(sent))
    in_run = takewhile(lambda message: message.answers or message.role != "user", reversed(sent))
    reason = structured(first(flat, "gen_ai.response.finish_reasons", "llm.finish_reason"))
    reason = reason[0] if reason and isinstance(reason, list) else reason
    prompt = next((m.text for m in reversed(sent) if m.role == "user" and m.text), "")
    provider = label(first(flat, *_PROVIDER_KEYS))
    return Reply(
        model=served_by(provider, label(first(flat, *_MODEL_KEYS))),
        provider=provider,
        spent=_spent(flat),
        prompt=prompt,
        is_recorded=bool(prompt and received),
        answers=tuple(answer for m in reversed(list(latest)) for answer in m.answers),
        results=sum(len(message.answers) for message in in_run),
        said=said,
        is_final=not said.requests and (bool(said.text) or reason in _FINAL_REASONS),
    )


def _spent(flat: Record) -> Spent | None:
    if not any(key.startswith((*_TOKEN_KEYS, *_COST_KEYS)) for key in flat):
        return None
    sent, output, read, written = (
        max(
            count(flat, f"llm.token_count.{theirs}"),
            *(count(flat, f"gen_ai.usage.{name}") for name in names.split()),
        )
        for names, theirs in _TOKENS
    )
    if sent < read + written:  # against the conventions, some pass on Anthropic's own count
        sent += read + written
    return Spent(sent, output, read, written, cost=max(amount(flat, key) for key in _COST_KEYS))


def _execution(flat: Record, name: str, status: Record) -> ToolRun:
    tool = label(first(flat, "gen_ai.tool.name", "tool.name", "traceloop.entity.name"))
    id = first(flat, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
    arguments = first(flat, "gen_ai.tool.call.arguments", "tool_arguments", "input.value")
    output: Any = first(flat, "gen_ai.tool.call.result", "tool_response", "output.value")
    match structured(output):  # LangChain records its whole ToolMessage
        case {"type": "tool", "data": {"content": output, "tool_call_id": id}}:
            pass
        case {"type": "tool", "content": output, "tool_call_id": id}:
            pass
    code = flat.get("process.exit.code")
    return ToolRun(
        ToolRequest(label(id), tool or name.removeprefix("execute_tool "), shown(arguments)),
        as_text(output) if output is not None else label(status.get("message")) or None,
        code if type(code) is int and abs(code) < 2**32 else None,
    )
