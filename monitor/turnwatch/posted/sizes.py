"""Estimates what posted records will add to the database, before they are accepted."""

import json
from collections import Counter

from msgspec.structs import astuple

from turnwatch.core import events
from turnwatch.core.audit.prose.grammar import assertions
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.decoder import LineDecoder
from turnwatch.core.shell.conduct import conduct_of

# The database takes at most this much for each, with indexes, beside the text that it quotes.
ENTRY_BYTES, LOOK_BYTES, RESPONSE_BYTES, RUN_BYTES = 1100, 900, 600, 10_000
_MANY_RUNS = 10_000


def recorded_bytes(format: Format, lines: bytes, run_bytes: int = RUN_BYTES) -> Counter[int]:
    """Estimate the bytes for each line, as its format reads it, erring on the high side."""
    decoder, sizes = LineDecoder(format), Counter[int]()
    agents, paid_for = {""}, set[str]()
    for event in (*decoder.feed(lines), *decoder.translator.flush()):
        size = run_bytes * (isinstance(event, events.Prompt) or event.at.agent not in agents)
        agents.add(event.at.agent)
        if isinstance(event, events.Call):
            paid_for.add(event.id)
        if isinstance(event, events.Result) and event.call in paid_for:
            paid_for.remove(event.call)
        else:
            size += _of_event(event)
        sizes[event.at.line] += size
    return sizes


def _of_event(event: events.Event) -> int:
    match event:
        case events.Session():  # Later runs repeat its names, and no real name is this long.
            length = _length(astuple(event)[1:])
            return length * (4 if length < RUN_BYTES else _MANY_RUNS)
        case events.Turn() | events.Usage():
            return LOOK_BYTES + RESPONSE_BYTES
        case events.Probe():
            return LOOK_BYTES
        case events.Result() | events.Skipped():  # A skipped line may answer an earlier call.
            return ENTRY_BYTES + LOOK_BYTES
        case events.Prose(reasoning=False):  # A claim quotes its evidence too.
            return sum(2 * ENTRY_BYTES + _length(claim.text) for claim in assertions(event.text))
        case events.Call():
            return _of_call(event)
    return 0


def _of_call(call: events.Call) -> int:
    """Allows for a command to enter the ledger three times: unanswered, running and ended."""
    # Each kind of thing that it does may break one of the policy's scope rules.
    deeds = astuple(conduct_of(call.command)) if call.command else ()
    entries = 1 + sum(map(bool, (*deeds, call.writes, call.deletes, call.urls)))
    return entries * ENTRY_BYTES + LOOK_BYTES + 3 * _length(call.command or call.input)


def _length(value: object) -> int:
    return len(json.dumps(value, default=str))
