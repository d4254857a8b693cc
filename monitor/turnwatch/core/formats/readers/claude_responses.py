"""Tells which of Claude Code's records make up one response, and what each response cost. What a Claude Code session file says of itself: its name, and which records it repeats.

A response is written as one record for each of its blocks, all with its `message.id`, and results
may come between them. Some gateways give that same id to every response of every session.
"""

import re
from collections.abc import Iterator
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.events import LOCAL, Origin, Usage
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, counts, label
from turnwatch.core.formats.spent import NOTHING, Spent, by_anthropic, option
from turnwatch.core.text import digest

# The records that name a session, with the field that holds the name. A later kind is preferred.
TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_DIGEST_BYTES = 8
_MOST_RECORDS = 2**16


class WrittenRecords:
    def __init__(self) -> None:
        self.title: str | None = None
        self.is_compacted = False
        self._rank = 0
        self._seen = bytearray()  # digests of ids, which take a tenth of the room of a set
        self._latest = 0.0
        self._summaries: Recent[Record] = Recent()  # by the record that each one awaits

    def is_repeat(self, id: str, time: float | None) -> bool:
        """Notes a record, and says whether a compaction has written it again."""
        mark = _mark(id)
        if time and time > self._latest:
            self._latest = time
        elif self.is_compacted and mark in self._seen:
            return True
        self._seen += mark
        if len(self._seen) > _MOST_RECORDS * _DIGEST_BYTES:
            del self._seen[:_DIGEST_BYTES]
        if summary := self._summaries.pop(id, None):
            self.name(summary)
        return False

    def name(self, record: Record) -> None:
        """Takes a title. A file also holds the summaries of other sessions, which are left out."""
        kind, leaf = record["type"], label(record.get("leafUuid"))
        rank, title = list(TITLES).index(kind), label(record.get(TITLES[kind]))
        if leaf and _mark(leaf) not in self._seen:
            self._summaries.put(leaf, record)
        elif title and rank >= self._rank:
            self._rank, self.title = rank, title


def _mark(id: str) -> bytes:
    return blake2b(id.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest()


_ANTHROPICS_ID = re.compile(r"msg_(?P<cloud>bdrk_|vrtx_)?01[0-9A-Za-z]{22}")
_SHORTEST_UNIQUE_ID = 20

_OPTIONS = ("speed", "service_tier", "inference_geo")
# The fields of a usage that are counted, or that only repeat or itemise those that are.
_ACCOUNTED_FOR = frozenset(
    """input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens cache_creation
    iterations server_tool_use web_fetch_requests type model total_tokens prompt_tokens
    completion_tokens cached_tokens reasoning_tokens prompt_cache_hit_tokens
    prompt_cache_miss_tokens cost is_byok""".split()
)
_DESCRIPTIVE = ("_details", "_ms", "_time", "_id")
# The kinds of iteration that a usage's own counts leave out.
_BILLED_APART = ("advisor_message", "compaction")


class _Response(Struct, gc=False):
    id: str
    request: tuple[object, int]  # its id, and the tokens that were sent
    usage: object = None  # as its latest record had it
    counted: Spent = NOTHING
    iterations: int = 0  # those that have been looked at


class _ByMessage(Recent[_Response]):
    LIMIT = 16


class Responses:
    """The responses of one agent."""

    def __init__(self, *, is_secondhand: bool = False) -> None:
        self.may_be_over = False  # a prompt or an end has come, or all its calls have results
        self._is_secondhand = is_secondhand
        self._recent = _ByMessage()
        self._latest = _Response("", (None, 0))

    def begun_by(self, record: Record) -> str | None:
        """Gives the response's id if the record starts one, and None if it continues the latest."""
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
        """Tells the tokens that a record adds to its response. Each record repeats them all."""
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
    """Names a response whose `message.id` is new here, though another session may have it too."""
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
    """Gives what may change the price: the options that are set, and the fields that are new."""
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
