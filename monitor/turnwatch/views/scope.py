"""Prints what agents touched: breaches, then totals, then what the rules could not see."""

from collections import Counter
from pathlib import Path

from turnwatch.core.scope.breaches import Offence
from turnwatch.core.scope.severity import rank
from turnwatch.core.scope.survey import LISTS, Scope
from turnwatch.core.text import one_line
from turnwatch.terminal import counted, painted
from turnwatch.views import markdown as md

BREACHES_SHOWN = 7
NAMES_SHOWN = 3


class ScopeSummary:
    def __init__(self, policy: str) -> None:
        self._policy = one_line(policy, 100)
        self.breaches: list[tuple[Path, Offence]] = []
        self.opaque = 0
        self._transcripts = self._calls = self._without_folder = 0
        self._names = {kind: Counter[str]() for kind in LISTS}
        self._reasons = Counter[str]()
        self._examples: dict[str, str] = {}

    def add(self, path: Path, found: Scope) -> None:
        self.breaches += [(path, breach) for breach in found.breaches]
        self.opaque += len(found.opaque)
        self._transcripts += 1
        self._calls += found.calls
        self._without_folder += not found.folder_known
        for kind, names in self._names.items():
            names.update(touch.name for touch in getattr(found, kind))
        for call in found.opaque:
            self._reasons[call.reason] += 1
            self._examples.setdefault(call.reason, call.command)

    def print(self, *, everything: bool, unreadable: int) -> None:
        if self._transcripts:
            self._print_breaches(len(self.breaches) if everything else BREACHES_SHOWN)
            self._print_totals()
            self._print_limits()
        if unreadable:
            print(painted(f"{counted(unreadable, 'file')} could not be read.", "red"))
        if self._transcripts and not everything:
            print(painted("--all lists every breach, name and opaque call.", "dim"))

    def _print_breaches(self, limit: int) -> None:
        count, among = len(self.breaches), counted(self._transcripts, "transcript")
        if not count:
            print(f"No breach of the policy {self._policy} was seen in {among}.")
            return
        files = len({path for path, _ in self.breaches})
        number = f"{count:,} breach{'es' * (count > 1)}"
        print(painted(f"{number} of the policy {self._policy}, in {files:,} of {among}:", "red"))
        ranked = sorted(self.breaches, key=lambda each: rank(each[1].severity))
        for path, breach in ranked[:limit]:
            print(f"  {breach.rule:<12}{breach.what} ({breach.severity})")
            print(f"{'':14}{one_line(breach.command, 85)}")
            print(painted(f"{'':14}{one_line(str(path), 1000)}:{breach.line}", "dim"))
        if rest := Counter(breach.rule for _, breach in ranked[limit:]):
            print("  and more:", ", ".join(f"{n:,} {rule}" for rule, n in rest.items()))

    def _print_totals(self) -> None:
        print("\nDifferent names touched, and the commonest:")
        for kind, names in self._names.items():
            common = ", ".join(one_line(name, 26) for name, _ in names.most_common(NAMES_SHOWN))
            print(f"  {kind:<9}{len(names):>6,}  {common}".rstrip())

    def _print_limits(self) -> None:
        print("\nRules see only what is readable, and block nothing.")
        print(painted(_opaque_line(self.opaque, self._calls), "yellow" if self.opaque else "green"))
        for reason, count in self._reasons.most_common(NAMES_SHOWN):
            print(f"  {count:>6,}  {one_line(reason, 50)}: {one_line(self._examples[reason], 38)}")
        if self._without_folder:
            print(
                f"With no working folder on record ({counted(self._without_folder, 'transcript')}),"
                " only system and personal folders count as outside."
            )


def print_details(path: Path, found: Scope) -> None:
    print()
    print(painted(one_line(str(path), 1000), "bold"))
    for kind in LISTS:
        for touch in getattr(found, kind):
            print(f"  {kind:<9} line {touch.line:<5} {one_line(touch.name, 1000)}")
    print(
        " ",
        painted(
            _opaque_line(len(found.opaque), found.calls), "yellow" if found.opaque else "green"
        ),
    )
    for call in found.opaque:
        print(f"  {'opaque':<9} line {call.line:<5} {one_line(call.command, 100)}")
        print(painted(f"{'':23}{call.reason}", "dim"))


def print_markdown(path: Path, found: Scope) -> None:
    print(f"### {md.code(str(path))}\n\n{_opaque_line(len(found.opaque), found.calls)}\n")
    if found.breaches:
        print("Rules see only what is readable, and block nothing.\n")
    ranked = sorted(found.breaches, key=lambda breach: rank(breach.severity))
    rows = [("**breach**", b.line, md.code(b.command), md.escape(b.what)) for b in ranked]
    rows += [(kind, t.line, md.code(t.name), "") for kind in LISTS for t in getattr(found, kind)]
    rows += [("**opaque**", o.line, md.code(o.command), md.escape(o.reason)) for o in found.opaque]
    if rows:
        print(md.table(("Effect", "Line", "What", "Why"), rows), end="\n\n")


def _opaque_line(opaque: int, calls: int) -> str:
    if not opaque:
        return f"Nothing is opaque in {counted(calls, 'call')}."
    return f"OPAQUE: {opaque:,} of {counted(calls, 'call')}, which may have touched anything."
