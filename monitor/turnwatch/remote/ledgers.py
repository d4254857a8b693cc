"""Exports and verifies the copies of its sidecars' ledgers that a collector keeps."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from turnwatch.core.errors import TurnwatchError, UsageError
from turnwatch.core.fleet import ENTRIES_PATH, LEDGERS_PATH, WitnessedLedger
from turnwatch.files.writing import write_private
from turnwatch.ledger import entries
from turnwatch.ledger.verify import Check, Trust, Verdict, Visit, verify
from turnwatch.remote.collector import Collector
from turnwatch.terminal import counted, warn


def export(url: str, sidecar: str | None, out: Path | None) -> None:
    from turnwatch.views.exported import LEDGER_SUFFIX

    sealed = 0

    def lines(ledger: WitnessedLedger) -> Iterator[bytes]:
        nonlocal sealed
        for line in _lines(collector, ledger):
            sealed += not entries.ends_with_hash(line)
            yield line + b"\n"

    with Collector(url) as collector:
        found = _ledgers(collector, sidecar)
        if len(found) > 1 and not out:
            raise UsageError(
                f"there are {len(found):,} ledgers: give --out DIR, or one as --sidecar, "
                f"such as {next(iter(found))}"
            )
        for name, ledger in found.items():
            if out:
                _save(out / (name + LEDGER_SUFFIX), lines(ledger))
            else:
                sys.stdout.buffer.writelines(lines(ledger))
            if ledger.fault:
                warn(f"{name}: the copy ends where the collector found tampering: {ledger.fault}")
    if out:
        print(f"Wrote {counted(len(found), 'ledger')} to {out}.")
    if sealed:
        warn(f"sealed entries, which only link: {sealed:,}; `ledger verify` needs --copy")


def checks(collector: Collector, sidecar: str | None) -> dict[str, Check]:
    found = _ledgers(collector, sidecar)
    return {name: partial(_verify, collector, ledger) for name, ledger in found.items()}


def _verify(
    collector: Collector, ledger: WitnessedLedger, trust: Trust, visit: Visit | None
) -> Verdict:
    verdict = verify(_lines(collector, ledger), replace(trust, is_copy=True), visit)
    if not verdict.intact:
        return verdict
    last = verdict.pruned + verdict.entries if verdict.entries else ledger.seq
    if ledger.fault:
        reason = f"and all after it were refused by the collector: {ledger.fault}"
    elif last < ledger.seq:
        reason = f"is missing: the collector saw {ledger.seq} entries"
    else:
        return verdict
    return replace(verdict, intact=False, bad_entry=last + 1, reason=reason)


def _ledgers(collector: Collector, wanted: str | None) -> dict[str, WitnessedLedger]:
    found = {}
    for each in collector.export(LEDGERS_PATH, WitnessedLedger):
        # A pod's name can be used again, with another state folder.
        name = re.sub(r"[^\w.-]", "_", f"{each.name[:100]}-{each.sidecar[:12]}", flags=re.ASCII)
        if not wanted or wanted in (name, each.name):
            found[name] = each
    if not found:
        raise TurnwatchError(f"{collector.url} holds no ledger{f' of {wanted}' if wanted else ''}")
    return found


def _lines(collector: Collector, ledger: WitnessedLedger) -> Iterator[bytes]:
    return map(str.encode, collector.export(ENTRIES_PATH, str, sidecar=ledger.sidecar))


def _save(path: Path, lines: Iterator[bytes]) -> None:
    try:
        write_private(path, lines)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
