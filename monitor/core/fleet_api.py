"""What an operator's commands and a collector say to each other, beyond a sidecar's own API."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Raw, Struct

from monitor.core.fleet import Name, RunId
from monitor.core.signals.reading import Reading

T = TypeVar("T")

OUTCOMES_PATH, DISARM_PATH, ARM_PATH = "/api/outcomes", "/api/disarm", "/api/arm"
SIGNALS_PATH, RECORDS_PATH = "/api/export/signals", "/api/export/records"
RESPONSES_PATH = "/api/export/responses"
LEDGERS_PATH, ENTRIES_PATH = "/api/export/ledgers", "/api/export/entries"

MAX_OUTCOMES = 50_000  # in one request, which is one transaction


class Reported(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    run: RunId | None = None
    task: Annotated[str, Meta(min_length=1, max_length=1000, pattern=r"^[^\x00]*\Z")] | None = None
    solved: bool

    def __post_init__(self) -> None:
        if (self.run is None) == (self.task is None):
            raise ValueError("give either `run` or `task`")


class Reports(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    by: str = ""
    outcomes: Annotated[list[Reported], Meta(max_length=MAX_OUTCOMES)]


class Taken(Struct, frozen=True):
    runs: int  # that were given an outcome
    waiting: list[str]  # runs and tasks that no sidecar has told of yet


class Switch(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    policy: Name
    by: str = ""
    reason: Annotated[str, Meta(max_length=500)] = ""


class Switched(Struct, frozen=True):
    policy: str
    changed: bool
    disarmed: str | None  # why it is, now


class ExportPage(Struct, Generic[T], frozen=True, kw_only=True):
    version: Literal[1]
    items: list[T]
    next: str | None  # the `after` of the next page
    earlier: int = 0  # on the first page: how many `since` left out
    pruned_until: float | None = None  # on the first page: runs up to this time may be missing


class ExportedRecord(Struct, frozen=True, kw_only=True):
    run: str  # the fleet's id of it
    state: Raw  # as store/runs.py encodes it
    entries: list[dict[str, Any]]  # those that can make a run worth a look
    looks: list[Reading]  # of an exempt run that crossed Tier 3
    is_copy: bool = False  # of the run whose id is in its state


class WitnessedLedger(Struct, frozen=True, kw_only=True):
    sidecar: str
    name: str  # its pod or host
    seq: int  # the head that the witness keeps
    fault: str | None
