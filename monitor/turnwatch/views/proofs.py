"""Decides whether the proofs in a ledger pass `check`, and gives the result as text or data."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from turnwatch.core.text import one_line
from turnwatch.ledger.proofs import Checkout, Proof, Proofs, checkout
from turnwatch.ledger.verify import Trust, Verdict, verify_store
from turnwatch.store.store import NoStoreError, state_folder
from turnwatch.views import markdown
from turnwatch.views.ledger import TAMPERED, in_words

PASSED, FAILED, NO_PROOF = 0, 1, 2
_RESULTS = {PASSED: "passed", FAILED: "failed", NO_PROOF: "no_proof", TAMPERED: "tampered"}
_HEADLINES = {
    PASSED: "Passed: every command succeeded {where}.",
    FAILED: "Failed: not every command succeeded {where}.",
    NO_PROOF: "No proof: record one with `turnwatch prove -- COMMAND`.",
    TAMPERED: "Failed: the ledger cannot be trusted.",
}
_PRUNED = "No proof of all: some for this commit were pruned. Name the commands with --require."


class GateResult(msgspec.Struct, frozen=True):
    exit_code: int
    headline: str
    commit: str | None
    proofs: list[Proof]
    verdict: Verdict | None  # None if there is no ledger

    def as_json(self) -> dict[str, object]:
        return {
            "result": _RESULTS[self.exit_code],
            "commit": self.commit,
            "proofs": self.proofs,
            "ledger": msgspec.to_builtins(self.verdict),
        }

    def as_text(self) -> str:
        rows = [
            f"  {_standing(p):<14}  {one_line(p.command)}  {one_line(_remarks(p))}".rstrip()
            for p in self.proofs
        ]
        return "\n".join([self.headline, *rows, *(in_words(self.verdict) if self.verdict else ())])

    def as_markdown(self) -> str:
        parts = ["### Proofs", f"**{self.headline}**"]
        if self.proofs:
            rows = [
                (_standing(p), markdown.code(p.command), markdown.escape(_remarks(p)))
                for p in self.proofs
            ]
            parts.append(markdown.table(("Result", "Command", "Details"), rows))
        if self.verdict:
            parts.append(markdown.escape(" ".join(in_words(self.verdict))))
        return "\n\n".join(parts) + "\n"


def judge(state: Path | None, trust: Trust, require: Sequence[str], *, clean: bool) -> GateResult:
    """Verifies the ledger, and compares its proofs with the files in the working folder."""
    here, _ = checkout(ignoring=state_folder(state))
    found = Proofs(here)
    try:
        verdict = verify_store(state, trust, found.see)
    except NoStoreError:
        verdict = None
    if verdict and not verdict.intact:
        proofs, code = [], TAMPERED
    else:
        proofs = found.judged(require, clean=clean)
        code = _exit_code(proofs)
    headline = _headline(code, here)
    if code in (PASSED, NO_PROOF) and found.some_were_pruned and not require:
        code, headline = NO_PROOF, _PRUNED
    return GateResult(code, headline, here.commit, proofs, verdict)


def _exit_code(proofs: list[Proof]) -> int:
    standings = {proof.standing for proof in proofs}
    if standings - {"proven", "missing"}:
        return FAILED
    return PASSED if standings == {"proven"} else NO_PROOF


def _headline(code: int, here: Checkout) -> str:
    where = f"on commit {here.commit[:12]}" if here.commit else "(there is no git commit here)"
    return _HEADLINES[code].format(where=where + " with uncommitted changes" * bool(here.dirty))


def _standing(proof: Proof) -> str:
    return proof.standing.replace("_", " ")


def _remarks(proof: Proof) -> str:
    remarks = {
        f"exit {proof.exit_code}": proof.exit_code,
        f"in {proof.folder}": proof.folder not in (None, "."),
        f"on {(proof.commit or 'no commit')[:12]}": proof.standing == "other_commit",
        "with uncommitted changes": proof.dirty,
        f"entry {proof.seq}": proof.seq,
    }
    text = ", ".join(remark for remark, applies in remarks.items() if applies)
    return text and f"({text})"
