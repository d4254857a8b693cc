"""Reads the stream of `codex exec --json`, which has no prompt, model, folder or times."""

import re
from collections.abc import Iterator

from turnwatch.core.events import Call, Event, Origin, Status
from turnwatch.core.formats.base import Format, Record
from turnwatch.core.formats.fields import Recent, integer, joined, string, table, tables
from turnwatch.core.formats.outcomes import ReportedStatus, exited
from turnwatch.core.formats.progress import RunPosition
from turnwatch.core.formats.spent import by_codex
from turnwatch.core.formats.tools import make_call

_ITEM_EVENTS = ("item.started", "item.updated", "item.completed")
_STATUSES: dict[str, Status] = {
    "completed": "ok",
    "failed": "failed",
    "declined": "refused",
    "in_progress": "running",
}
_PIECE = r"""'([^']*+)'|"((?:[^"\\]|\\.)*+)"|\\(.)|([^\s'"\\]++)"""
_WRAPPER = re.compile(rf"(?:\S*/)?(?:ba|z|da|k)?sh -l?c (?P<word>(?:{_PIECE})++)", re.S)
_PIECES = re.compile(_PIECE, re.S)
_ESCAPE = re.compile(r"""\\([$`"\\])""")


def _owns(record: Record) -> bool:
    kind = record.get("type")
    return (kind == "thread.started" and "thread_id" in record) or (
        kind in _ITEM_EVENTS and isinstance(record.get("item"), dict)
    )


class _ExecReader:
    def __init__(self) -> None:
        self._run = RunPosition()
        self._open: Recent[str] = Recent()  # item ids restart with each invocation

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at = Origin(line)
        match record.get("type"):
            case "thread.started":
                self._open.clear()
                id = string(record.get("thread_id"))
                yield from self._run.session(at, id=id, interactive=False)
            case "turn.started":
                self._run.close_turn()
            case "item.started" | "item.completed" as stage:
                yield from self._item(at, table(record["item"]), stage == "item.completed")
            case "turn.completed":
                yield from self._run.spend(at, by_codex(record.get("usage")), is_sum=True)
                yield from self._run.end(at, "finished")
            case "turn.failed":
                yield from self._run.end(at, "error")

    def _item(self, at: Origin, item: Record, is_complete: bool) -> Iterator[Event]:
        kind, key = item.get("type"), string(item.get("id"))
        if kind in ("agent_message", "reasoning"):
            if is_complete:
                yield from self._run.turn(at)
                yield from self._run.prose(at, string(item.get("text")), kind == "reasoning")
            return
        if key not in self._open:
            if not (call := _call(at, item)):
                return
            self._open.put(key, call.id)
            yield from self._run.turn(at)
            yield from self._run.call(call)
        if is_complete:
            if kind != "web_search":  # A web search runs within the response.
                self._run.close_turn()
            yield _outcome(item).result(at, self._open.pop(key))


def _call(at: Origin, item: Record) -> Call | None:
    id = f"line-{at.line}"
    match item.get("type"):
        case "command_execution":
            command = _unwrapped(string(item["command"]))
            return make_call(at, id, "command_execution", {"command": command})
        case "file_change":
            changes = tables(item.get("changes"))
            writes = tuple(string(c["path"]) for c in changes if c.get("kind") != "delete")
            deletes = tuple(string(c["path"]) for c in changes if c.get("kind") == "delete")
            given = {"changes": changes}
            return Call(at, id, "file_change", "edit", given, writes=writes, deletes=deletes)
        case "mcp_tool_call":
            name = f"mcp__{item.get('server')}__{item.get('tool')}"
            return make_call(at, id, name, item.get("arguments"))
        case "collab_tool_call":
            return make_call(at, id, string(item.get("tool")), {"prompt": item.get("prompt")})
        case "web_search":
            return make_call(at, id, "web_search", table(item.get("action")) or item.get("query"))
    return None


def _outcome(item: Record) -> ReportedStatus:
    status = _STATUSES.get(string(item.get("status")), "unknown")
    if item.get("type") != "command_execution":
        return ReportedStatus(status, joined(table(item.get("result")).get("content")))
    code, output = integer(item.get("exit_code")), string(item.get("aggregated_output"))
    if status == "refused" or (code is None and status != "ok"):
        return ReportedStatus(status, output)
    return exited(code, output)


def _unwrapped(command: str) -> str:
    """Return the X of `/bin/bash -lc 'X'`. shlex is too slow for it, and misreads "\\$"."""
    if not (wrapper := _WRAPPER.fullmatch(command)):
        return command
    return "".join(
        single + _ESCAPE.sub(r"\1", double) + escaped + bare
        for single, double, escaped, bare in _PIECES.findall(wrapper["word"])
    )


FORMAT = Format(
    name="codex-exec",
    reader=_ExecReader,
    owns_record=_owns,
    is_bookkeeping=lambda record: record.get("type") in ("turn.started", "item.updated"),
    programs=("codex",),
    resume="codex exec resume {session}",
)
