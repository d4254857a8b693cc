"""A run as numbers: what `calibrate` and `evaluate` read, from a transcript or a fleet's export."""

from msgspec import Struct

from monitor.core.events import Ending
from monitor.core.signals.reading import Reading, Windows


class Trace(Struct, frozen=True, kw_only=True):
    path: str
    run: str  # its id, the same offline and live
    number: int  # among the transcript's runs, from 1
    format: str
    model: str = ""  # as recorded
    subagent: bool = False
    interactive: bool | None = None
    turns: int
    tokens: int
    ended: Ending | None = None
    windows: Windows
    looks: tuple[Reading, ...]  # every reading that the policy looked at, in order
    final: Reading  # after the last event, which no live decision can use
    cut_short: bool = False  # by enforcement, so it says nothing about the budget
    nudged: bool = False
