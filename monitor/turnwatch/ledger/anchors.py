"""Makes and checks anchors, the signed entries that allow the chain's start to be dropped."""

import re
from collections.abc import Sequence

from turnwatch.core.records import Anchor
from turnwatch.ledger import entries
from turnwatch.ledger.chain import TamperedError, Walk, anchored_by
from turnwatch.store.store import Store

MAX_COMMITS = 100
_KEY = "anchor-"
_PREV = re.compile(rb'"prev":"([0-9a-f]{64})"')


def anchor(through: int, until: str, commits: tuple[str, ...] = ()) -> Anchor:
    return Anchor(key=f"{_KEY}{through:016x}", through=through, until=until, commits=commits)


def short_commit(commit: str | None) -> str:
    return (commit or "")[:12]


def with_commits(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    return (*(commit for commit in earlier if commit not in later), *later)[-MAX_COMMITS:]


def latest_anchor(store: Store) -> bytes | None:
    return store.ledger.last_with_key(_KEY)


def allowed_by(line: bytes | None, public_key: str | None) -> int:
    """Return how many entries this anchor allows to be dropped, or 0 if it is not genuine."""
    try:
        entry = entries.decode(line or b"")
        Walk(public_key, int(entry["seq"]) - 1, entry["prev"]).run([line or b""])
    except (TamperedError, ValueError, KeyError, TypeError, OverflowError):
        return 0
    return anchored_by(entry)


def pruned_through(store: Store) -> int:
    """Return the last entry that was dropped under an anchor signed by any key, or 0."""
    dropped = store.ledger.first() - 1
    return dropped if dropped and dropped <= allowed_by(latest_anchor(store), None) else 0


def unanchored(allowed: int, first: int) -> TamperedError:
    return TamperedError(
        allowed + 1, f"is missing: entry {first} is in its place, and no signed anchor allows that"
    )


def walk_from_start(store: Store, public_key: str) -> Walk:
    """Return a walk set before the first entry. Call it in a snapshot or a transaction."""
    first = store.ledger.first()
    if first == 1:
        return Walk(public_key)
    if (allowed := allowed_by(latest_anchor(store), public_key)) < first - 1:
        raise unanchored(allowed, first)
    return Walk(public_key, first - 1, hash_before(store.ledger.line(first) or b""))


def hash_before(line: bytes) -> str:
    """Return the previous hash that the line states, without checking it."""
    found = _PREV.search(line)
    return found[1].decode() if found else entries.NO_HASH
