"""What a sidecar and a collector say to each other. A sidecar asks, and never listens."""

from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Raw, Struct

from monitor.core.policy.schema import Basis, OpenShare
from monitor.core.records import OrderName

VERSION: Final = 2
SYNC_PATH, GRANT_PATH = "/fleet/sync", "/fleet/grant"
# All sidecars share the bearer token. This header has one state folder's own random secret.
SECRET_HEADER = "turnwatch-sidecar"

SYNC_SECONDS = 5
ORDER_SECONDS = 30  # for which an order is handed out, answered or not; then it lapses
MAX_ITEMS = 1000  # of each kind, in one Sync

Name = Annotated[str, Meta(max_length=200)]
RunId = Annotated[str, Meta(pattern=r"^[0-9a-f]{1,64}\Z")]
Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Number = Annotated[int, Meta(ge=0, lt=2**53)]
# Anyone who reaches a sidecar's port can start a task, so tasks never use up what guards processes.
Pool = Literal["processes", "tasks"]


class PolicyInUse(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: Name
    unarmed: Annotated[str, Meta(max_length=2000)] | None = None  # why it stops nothing here
    # Its calibration, if one holds.
    guarantee: Name = ""
    budget: OpenShare | None = None
    confidence: OpenShare | None = None
    basis: Basis = "good"


class Sealed(Struct, frozen=True, kw_only=True):
    """A ledger entry whose prose stays at home. Its hash can be linked, but not worked out."""

    seq: Number
    prev: Hash
    hash: Hash
    members: dict[str, Any]  # all the others, with `kind`, `run` and `time`


class RunNews(Struct, frozen=True):
    revision: Number  # higher for a later state, within one state folder
    state: Raw  # as store/runs.py encodes it


class LookNews(Struct, frozen=True, array_like=True):
    run: RunId
    number: Number
    score: float | None
    reading: Raw


class OrderAnswer(Struct, frozen=True):
    id: Name
    refusal: Annotated[str, Meta(max_length=2000)] | None = None


class Sync(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Sending one again, late, or from two processes of one state folder changes nothing."""

    version: Literal[1, 2]  # version 1 has no responses, and its runs' totals stand for them
    # host, pod, namespace, job and task
    identity: Annotated[dict[Name, Annotated[str, Meta(max_length=1000)]], Meta(max_length=10)] = {}
    policies: Annotated[list[PolicyInUse], Meta(max_length=100)] = []

    # The `ledger_seq` that the collector last gave, and the hash of that entry here, if it is here.
    after: Number = 0
    after_hash: Hash | None = None
    entries: Annotated[list[str | Sealed], Meta(max_length=MAX_ITEMS)] = []  # those that follow it
    # Where the entries that the collector lacks were pruned: the signed line that allowed it.
    anchor: Annotated[str, Meta(max_length=2000)] | None = None

    runs: Annotated[list[RunNews], Meta(max_length=MAX_ITEMS)] = []
    looks: Annotated[list[LookNews], Meta(max_length=MAX_ITEMS)] = []  # may be ahead of their run
    responses: Annotated[list[Raw], Meta(max_length=MAX_ITEMS)] = []  # as the store encodes them
    answers: Annotated[list[OrderAnswer], Meta(max_length=MAX_ITEMS)] = []

    blind: Number = 0  # transcripts that grow, but cannot be read
    undelivered: Number = 0  # alerts
    leaving: bool = False  # it is shutting down in good order


class FleetOrder(Struct, frozen=True, kw_only=True):
    id: str
    run: str  # the id that the sidecar knows it by
    order: OrderName
    by: str
    turns: int = 0


class Synced(Struct, frozen=True, kw_only=True):
    """The answer, once all of the Sync is committed."""

    ledger_seq: int  # the last entry that the collector holds
    ledger_fault: str | None = None  # how it was tampered with; no more entries are taken
    disarmed: dict[str, str] = {}  # why, for each of the sidecar's policies that is
    hourly_dollars: dict[int, float] = {}  # of the whole fleet, in this Unix hour and the 23 before
    others_daily_dollars: float = 0.0  # for version 1: their sum, without this state folder's
    orders: list[FleetOrder] = []


class GrantRequest(Struct, frozen=True, kw_only=True):
    """Asks for one of the stops of the hour. Asking again for an episode uses up no other."""

    version: Literal[1, 2]
    policy: PolicyInUse
    kills_per_hour: Number
    pool: Pool
    run: RunId
    episode: Number


def is_granted(other_stops: int, kills_per_hour: int) -> bool:
    """Decides on a stop, in a state folder and in a fleet alike.

    `other_stops` were granted to other episodes of its pool in the last hour, under any policy. So
    more policies, or a renamed one, never allow more stops than the highest `kills_per_hour`.
    """
    return other_stops < kills_per_hour


class Grant(Struct, frozen=True):
    refusal: str | None  # why not
