"""Turns one agent's spans, given in order, into events."""

from collections.abc import Iterator

from msgspec.structs import replace

from turnwatch.core.events import (
    Call,
    End,
    Event,
    Gap,
    Origin,
    Prompt,
    Prose,
    Result,
    Session,
    Turn,
    Usage,
)
from turnwatch.core.formats.otlp.messages import ToolRequest
from turnwatch.core.formats.otlp.spans import Reply, Span, ToolRun
from turnwatch.core.formats.outcomes import command_outcome, tool_status
from turnwatch.core.formats.tools import make_call

_CONTENT = ("replies", "arguments", "results")
# This says how to record content, by the start of the instrumentation scope's name.
_SETTINGS = {
    "turnwatch": "its trace outgrew the limit for one file, so start a new trace for each task",
    "pydantic-ai": "set include_content=True in Pydantic AI's InstrumentationSettings",
    "openinference": "unset the OPENINFERENCE_HIDE_* variables",
    "": "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (formerly true)",
}


class AgentSpans:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._started = False
        self._model = ""
        self._pending: list[Call] = []  # These calls were asked for, and have no result yet.
        self._calls = 0
        # This holds until a turn shows that tool requests are not recorded.
        self._sees_requests = True
        self._expects_tool_spans = False
        self._has_gap = False
        self._missing: set[str] = set()

    def tell(self, span: Span) -> Iterator[Event]:
        moment = span.start if span.reply else span.end
        at = Origin(span.line, moment / 1e9 or None, self._agent, f"{span.trace}/{span.id}")
        at = replace(at, lane=span.trace)
        if not self._started and (span.reply or span.execution):
            self._started = True
            yield Session(at, id=span.trace, service=span.sender.service)
            # Which span is first depends on what has arrived, so the run is named after the trace.
            yield Prompt(replace(at, record=span.trace), span.reply.prompt if span.reply else "")
        if span.reply:
            yield from self._turn(at, span, span.reply)
        elif span.execution:
            yield from self._execution(at, span, span.execution)
        if self._started and (span.kind == "agent" or not span.parent):
            # Another agent may take the root's work over, until the trace itself ends.
            presumed = bool(span.parent and not self._agent)
            at = replace(at, provisional=bool(self._pending))
            yield End(at, "error" if span.failed else "finished", presumed)

    def _turn(self, at: Origin, span: Span, reply: Reply) -> Iterator[Event]:
        self._expects_tool_spans |= bool(span.actor)
        yield from self._catch_up(at, reply)
        if reply.model and reply.model != self._model:
            self._model = reply.model
            yield Session(at, model=reply.model)
        yield Turn(at)
        if reply.spent:
            yield from (replace(each, provider=reply.provider) for each in reply.spent.told(at))
        elif not span.failed:
            yield Usage(at, 0, 0)
        said, doubtful = reply.said, replace(at, provisional=self._has_gap)
        if not (reply.has_content or span.failed or reply.is_recorded):
            self._sees_requests = False
            yield from self._lacks(at, span, "replies")
        if said.reasoning:
            yield Prose(at, said.reasoning, reasoning=True)
        if said.text.strip():
            yield Prose(doubtful, said.text)
        for number, request in enumerate(said.requests):
            # A request without arguments is left to the tool's own span, which may have them.
            if request.arguments is not None or not self._expects_tool_spans:
                self._pending.append(call := self._call(at, request, f"{span.id}.{number}"))
                yield call
        if reply.is_final and not span.failed:
            yield End(doubtful, "finished", presumed=True)

    def _catch_up(self, at: Origin, reply: Reply) -> Iterator[Event]:
        """Take the results of calls whose spans are missing from what the model was sent."""
        outputs = {answer.call: answer.output for answer in reply.answers}
        pending, self._pending = self._pending, []
        is_lost = reply.results > self._calls
        self._calls = max(self._calls, reply.results)
        for call in pending:
            if call.id in outputs:
                second_hand = replace(at, provisional=self._expects_tool_spans)
                yield _result(second_hand, call, outputs[call.id])
            else:
                is_lost = True
        self._has_gap |= is_lost or bool(pending and self._expects_tool_spans)
        if is_lost:
            yield Gap(at)

    def _execution(self, at: Origin, span: Span, ran: ToolRun) -> Iterator[Event]:
        self._expects_tool_spans = True
        if call := self._asked_for(ran.request):
            self._pending.remove(call)
        else:
            # The turn that asked for it may arrive late, and know it by another id.
            at = replace(at, provisional=not ran.request.id and self._sees_requests)
            call = self._call(at, ran.request, span.id)
            yield call
        if call.hidden:
            yield from self._lacks(at, span, "arguments")
        if ran.output is None and not span.failed:
            yield from self._lacks(at, span, "results")
        yield _result(at, call, ran.output, ran.exit_code, failed=span.failed)

    def _asked_for(self, request: ToolRequest) -> Call | None:
        if request.id:
            return next((call for call in self._pending if call.id == request.id), None)
        given = make_call(Origin(0), "", request.tool, request.arguments)
        alike = [c for c in self._pending if c.tool == given.tool]
        if given.command is not None:
            alike = [call for call in alike if call.command == given.command]
        # LangChain records a lone argument without its name.
        same = (c for c in alike if list(c.input.values()) == list(given.input.values()))
        return next(same, alike[0] if alike else None)

    def _call(self, at: Origin, request: ToolRequest, otherwise: str) -> Call:
        self._calls += 1
        id, arguments = request.id or otherwise, request.arguments
        if arguments is None:
            return Call(at, id, request.tool, "unknown", {}, hidden=True)
        return make_call(at, id, request.tool, arguments)

    def _lacks(self, at: Origin, span: Span, what: str) -> Iterator[Session]:
        if what not in self._missing:
            self._missing.add(what)
            *others, last = (each for each in _CONTENT if each in self._missing)
            listed = f"{', '.join(others)} and {last}" if others else last
            setting = next(
                text for name, text in _SETTINGS.items() if span.sender.scope.startswith(name)
            )
            advice = f"Its spans lack {listed}, so loops and false claims may be missed: {setting}."
            yield Session(at, missing=advice)


def _result(
    at: Origin, call: Call, output: str | None, code: int | None = None, *, failed: bool = False
) -> Result:
    """Build a call's result. A span that ends well does not prove that its command succeeded."""
    text = output or ""
    if call.kind in ("shell", "wait", "unknown"):
        status, text, written = command_outcome(text)
        if code is not None:
            status = "failed" if code else "ok"
        code = written if code is None else code
    else:
        status = "failed" if code or tool_status(text) == "failed" else "ok"
    if failed:
        status, code = "failed", code or None
    return Result(at, call.id, status, text, code, hidden=output is None)
