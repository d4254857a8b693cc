"""Cursor's transcripts. They record what the agent said and called, and no results."""

from collections.abc import Iterator

from monitor.core.events import End, Ending, Event, Origin, Result
from monitor.core.formats.base import Format, Record
from monitor.core.formats.fields import joined, string, table, tables
from monitor.core.formats.progress import Progress
from monitor.core.formats.tools import make_call

_ENDINGS: dict[str, Ending] = {
    "success": "finished",
    "aborted": "interrupted",
    "cancelled": "interrupted",
}
# Cursor sends this in the user's name when a background job ends.
_NOTIFICATION = "Briefly inform the user about the task result"


def _owns(record: Record) -> bool:
    if "type" in record:
        return bool(record["type"] == "turn_ended" and "status" in record)
    message = record.get("message")
    return record.get("role") in ("user", "assistant") and (
        isinstance(message, dict) and "content" in message
    )


def typed_text(content: object) -> str | None:
    """What the person typed, without Cursor's wrapping. None if it was no person."""
    text = joined(content)
    _, is_wrapped, query = text.partition("<user_query>")
    if is_wrapped:
        text = query.rpartition("</user_query>")[0].strip() or query
    return None if text.startswith(_NOTIFICATION) else text


class _Reader:
    def __init__(self) -> None:
        self._run = Progress()
        self._looked_final = False

    def read(self, record: Record, line: int) -> Iterator[Event]:
        at = Origin(line)
        looked_final, self._looked_final = self._looked_final, False
        if record.get("type") == "turn_ended":
            reason = _ENDINGS.get(string(record.get("status")), "error")
            if looked_final and reason != "finished":
                yield End(at, reason)
            yield from self._run.end(at, reason)
        elif record.get("role") == "user":
            if (text := typed_text(table(record["message"]).get("content"))) is not None:
                yield from self._run.prompt(at, text)
        elif record.get("role") == "assistant":
            yield from self._turn(at, table(record["message"]).get("content"))

    def _turn(self, at: Origin, content: object) -> Iterator[Event]:
        blocks = [{"text": content}] if isinstance(content, str) else tables(content)
        yield from self._run.turn(at, str(at.line))
        for number, block in enumerate(blocks):
            if block.get("type") == "tool_use":
                id = f"line-{at.line}/{number}"
                yield make_call(at, id, string(block["name"]), block.get("input"))
                yield Result(at, id, "unknown")
            else:
                yield from self._run.prose(at, string(block.get("thinking")), reasoning=True)
                yield from self._run.prose(at, string(block.get("text")))
        if not any(block.get("type") == "tool_use" for block in blocks):
            self._looked_final = True  # not every release writes turn_ended
            yield from self._run.end(at, "finished")


FORMAT = Format(
    name="cursor",
    reader=_Reader,
    owns_record=_owns,
    folders=("~/.cursor/projects",),
    has_results=False,
    has_exit_codes=False,
)
