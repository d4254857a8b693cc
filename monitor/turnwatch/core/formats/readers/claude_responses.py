"""Groups Claude Code's records into responses, and works out what each response cost.

A response is written as one record for each of its blocks, all with its `message.id`, and results
may come between them. Some gateways give that same id to every response of every session.
"""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.events import LOCAL, Origin, Usage
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, counts, label
from turnwatch.core.formats.spent import NOTHING, Spent, by_anthropic, option
from turnwatch.core.text import digest

_ANTHROPICS_ID = re.compile(r"msg_(?P<cloud>bdrk_|vrtx_)?01[0-9A-Za-z]{22}")
_SHORTEST_UNIQUE_ID = 20

_OPTIONS = ("speed", "service_tier", "inference_geo")
# These fields of a usage are counted, or only repeat or itemise those that are.
_ACCOUNTED_FOR = frozenset(
    """input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens cache_creation
    iterations server_tool_use web_fetch_requests type model total_tokens prompt_tokens
    completion_tokens cached_tokens reasoning_tokens prompt_cache_hit_tokens
    prompt_cache_miss_tokens cost is_byok""".split()
)
_DESCRIPTIVE = ("_details", "_ms", "_time", "_id")
# A usage's own counts leave out these kinds of iteration.
_BILLED_APART = ("advisor_message", "compaction")


class _Response(Struct, gc=False):
    id: str
    request: tuple[object, int]  # This is the request's id, and the tokens that were sent.
    usage: object = None  # This is the usage as the latest record had it.
    counted: Spent = NOTHING
    iterations: int = 0  # This counts the iterations that have been read.


class _ByMessage(Recent[_Response]):
    LIMIT = 16


class Responses:
    """Tracks the responses of one agent."""

    def __init__(self, *, is_secondhand: bool = False) -> None:
        # This is set after a prompt or an end, or once all calls have results.
        self.may_be_over = False
        self._is_secondhand = is_secondhand
        self._recent = _ByMessage()
        self._latest = _Response("", (None, 0))

    def begun_by(self, record: Record) -> str | None:
        """Return the id of the response that the record starts, or None if it continues one."""
        message = record["message"]
        name = label(message.get("id"))
        may_be_over, self.may_be_over = self.may_be_over, False
        known = self._recent.get(name) if name else None
        if (
            known is self._latest
            and not may_be_over
            and known.request[0] == record.get("requestId")
        ):
            return None
        request = record.get("requestId"), by_anthropic(message.get("usage")).input
        if known and known.request == request and self._may_go_on(record, name):
            previous, self._latest = self._latest, known
            return None if previous is known else known.id
        id = label(record.get("uuid")) if known else _first_id(record, name)
        self._latest = _Response(id, request)
        self._recent.put(name, self._latest)
        return id

    def usages(self, message: Record, at: Origin) -> Iterator[Usage]:
        """Yield the tokens that a record adds to its response. Each record repeats them all."""
        response, usage = self._latest, counts(message.get("usage"))
        if usage == response.usage or (self._is_secondhand and not response.id):
            return
        spent = by_anthropic(usage).beyond(response.counted)
        response.usage, response.counted = usage, response.counted + spent
        options, model = options_of(usage), label(message.get("model"))
        for told in spent.told(at, options=options):
            if self._is_secondhand:
                told = replace(told, model=model, response=response.id, is_secondhand=True)
            yield told
        iterations = _iterations(usage)
        for number, each in enumerate(iterations[response.iterations :], response.iterations):
            if each.get("type") in _BILLED_APART:
                id = f"{response.id or LOCAL + str(at.line)}/{number}"
                for told in by_anthropic(each).told(at, label(each.get("model")) or model):
                    yield replace(told, response=id, is_secondhand=self._is_secondhand)
        response.iterations = max(response.iterations, len(iterations))

    def _may_go_on(self, record: Record, name: str) -> bool:
        """Whether a repeated id and request mean the same response, whatever came between."""
        if "apiBlockIndex" in record:
            return bool(record["apiBlockIndex"])
        if record.get("requestId") or _is_unique(record, name):
            return True
        ids_vary = len(self._recent) > 1 and len(name) >= _SHORTEST_UNIQUE_ID
        return ids_vary and self._recent[name] is self._latest


def _is_unique(record: Record, name: str) -> bool:
    """Whether the id plainly comes from Anthropic's API, or from a cloud that serves it."""
    found = _ANTHROPICS_ID.fullmatch(name)
    return bool(found and (found["cloud"] or record.get("requestId")))


def _first_id(record: Record, name: str) -> str:
    """Name a response whose `message.id` is new here, though another session may have it too."""
    if _is_unique(record, name):
        return name
    if len(name) < _SHORTEST_UNIQUE_ID:
        return label(record.get("uuid"))
    content = record["message"].get("content")
    block = counts(content[0]) if content and isinstance(content, list) else {"text": content}
    return digest(name, block.get("id") or block.get("text") or block.get("thinking"))


def _iterations(usage: Record) -> list[Record]:
    given = usage.get("iterations")
    return [counts(each) for each in given] if isinstance(given, list) else []


def options_of(usage: Record) -> tuple[str, ...]:
    """Return what may change the price: the options that are set, and any unknown fields."""
    found: list[str] = []
    for fields in (usage, counts(usage.get("server_tool_use"))):
        for key in fields.keys() - _ACCOUNTED_FOR:
            if key in _OPTIONS:
                found += option(key, fields[key])
            elif fields[key] and not key.endswith(_DESCRIPTIVE):
                found += option("usage", key)
    for each in _iterations(usage):
        if each.get("type") not in ("message", *_BILLED_APART):
            found += option("iterations", each.get("type"))
    return tuple(sorted(set(found))[:8]) if found else ()
