"""Reads our own format, which docs/reference/formats.md describes for any agent to write."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from turnwatch.core import events
from turnwatch.core.events import LOCAL, CallKind, Ending, Event, Origin, Status
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import Recent, amount, count, counts, label, seconds
from turnwatch.core.formats.spent import Spent
from turnwatch.core.formats.tools import make_call
from turnwatch.core.text import digest

VERSION = 1
_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")

T = TypeVar("T")

Chance = Annotated[float, Meta(ge=0, le=1)]
Id = str | int | None


class _Header(Struct):
    session: Id = None
    cwd: str | None = None
    model: str | None = None
    interactive: bool | None = None
    shared: bool | None = None


class _Answered(Struct):
    output: Any = None
    exit_code: int | None = None
    status: Status | None = None


class _Call(_Answered):
    id: Id = None
    tool: str | None = None
    input: Any = None
    command: str | None = None
    kind: CallKind | None = None
    writes: tuple[str, ...] | None = None
    deletes: tuple[str, ...] | None = None
    urls: tuple[str, ...] | None = None


class _Result(_Answered):
    call: Id = None


class _Probe(Struct):
    layers: tuple[Chance, ...] | None = None
    score: Chance | None = None
    residual_change: Annotated[float, Meta(ge=0, le=1e300)] | None = None


class _Turn(Struct):
    text: str | None = None
    reasoning: str | None = None
    calls: list[_Call] | None = None
    usage: Any = None
    probe: _Probe | None = None


class _Text(Struct):
    text: str | None = None


class _End(Struct):
    reason: Ending | None = None


class NativeReader:
    def __init__(self) -> None:
        self._version: object = VERSION
        self._session = ""
        # This maps each call without a final result to its agent.
        self._open: Recent[str] = Recent()

    def read(self, record: Record, line: int) -> Iterator[Event]:
        self._version = record.get("turnwatch", self._version)
        if self._version != VERSION:
            raise ValueError(f"it is version {self._version}, and this release reads {VERSION}")
        at = Origin(line, seconds(record.get("time")), _name(record.get("agent")))
        match "session" if "turnwatch" in record else record["type"]:
            case "session":
                header = _convert(record, _Header)
                facts = msgspec.structs.astuple(header)[1:]
                self._session = _name(header.session) or self._session
                yield events.Session(at, _name(header.session) or None, *facts)
            case "prompt":
                yield events.Prompt(at, _convert(record, _Text).text or "")
            case "turn":
                # Only its content tells an undated turn from one of another attempt.
                is_undated = self._session and at.time is None
                content = LOCAL + digest(self._session, line, record) if is_undated else ""
                yield from self._turn(at, _convert(record, _Turn), content)
            case "result":
                yield self._late(at, _convert(record, _Result))
            case "probe":
                yield _probe(at, _convert(record, _Probe))
            case "waiting":
                yield events.Waiting(at)
            case "end":
                yield events.End(at, _convert(record, _End).reason or "finished")

    def _turn(self, at: Origin, turn: _Turn, response: str) -> Iterator[Event]:
        given = turn.calls or []
        calls = [_call(at, f"{at.line}.{n}", call) for n, call in enumerate(given, 1)]
        yield events.Turn(at, response)
        if usage := counts(turn.usage):
            tokens = (count(usage, f"{kind}_tokens") for kind in _KINDS)
            spent = replace(Spent(*tokens), cost=amount(usage, "cost"))
            yield from spent.told(at, label(usage.get("model")), of_total=True)
        if turn.probe:
            yield _probe(at, turn.probe)
        if turn.reasoning:
            yield events.Prose(at, turn.reasoning, reasoning=True)
        if turn.text:
            yield events.Prose(at, turn.text)
        yield from calls
        for call, outcome in zip(calls, given, strict=True):
            self._open.put(call.id, at.agent)
            if (outcome.output, outcome.exit_code, outcome.status) != (None, None, None):
                yield self._result(at, call.id, outcome)

    def _late(self, at: Origin, result: _Result) -> events.Result:
        waiting = (id for id, agent in self._open.items() if agent == at.agent)
        id = _name(result.call) or next(waiting, "")
        if not id:
            raise ValueError("no call is waiting for this result")
        return self._result(replace(at, agent=self._open.get(id, at.agent)), id, result)

    def _result(self, at: Origin, id: str, outcome: _Answered) -> events.Result:
        code, output = outcome.exit_code, outcome.output
        status = outcome.status or ("unknown" if code is None else "ok")
        if code:
            status = "refused" if status == "refused" else "failed"
        if status != "running":
            self._open.pop(id, None)
        if not isinstance(output, str):
            output = "" if output is None else msgspec.json.encode(output).decode()
        return events.Result(at, id, status, output, code)


def _convert(record: Record, type: type[T]) -> T:
    return msgspec.convert(record, type, strict=False)  # a shell script writes "1" for 1


def _call(at: Origin, position: str, given: _Call) -> events.Call:
    id = _name(given.id) or position
    if given.command is not None:
        arguments = given.input if isinstance(given.input, dict) else {}
        arguments = arguments | {"command": given.command}
        call = events.Call(at, id, given.tool or "shell", "shell", arguments, given.command)
    elif given.tool:
        call = make_call(at, id, given.tool, given.input)
        edits = call.kind == "unknown" and (given.writes or given.deletes)
        kind = given.kind or ("edit" if edits else call.kind)
        if kind == "shell" and call.command is None:
            raise ValueError("a shell call needs a `command`")
        call = replace(call, kind=kind, command=call.command if kind == "shell" else None)
    else:
        raise ValueError("a call needs a `tool` or a `command`")
    return replace(
        call,
        writes=given.writes or call.writes,
        deletes=given.deletes or call.deletes,
        urls=given.urls or call.urls,
    )


def _probe(at: Origin, probe: _Probe) -> events.Probe:
    return events.Probe(at, probe.layers or (), probe.score, probe.residual_change)


def _name(id: object) -> str:
    return "" if id is None else str(id)


FORMAT = Format(
    name="turnwatch",
    reader=NativeReader,
    owns_record=lambda record: type(record.get("turnwatch")) is int,
)
