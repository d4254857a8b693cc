from typing import Annotated

import msgspec
import typer

from turnwatch.cli.options import WRAPPER, Json, KeyFile, State, new_app
from turnwatch.core.errors import UsageError
from turnwatch.core.text import one_line
from turnwatch.ledger import proofs
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.proofs import Checkout, Proof, Proofs, checkout
from turnwatch.ledger.verify import Verdict, trust_in, verify_store
from turnwatch.store.store import NoStoreError, Store, state_folder
from turnwatch.terminal import print_json, warn
from turnwatch.views import markdown
from turnwatch.views.ledger import TAMPERED, Checkpoints, PublicKey, in_words

app = new_app()


@app.command(context_settings=WRAPPER)
def prove(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    state: State = None,
    key: KeyFile = None,
) -> None:
    """Run a command, chain its true status with what it ran on, and exit with that status."""
    if not command[0]:
        raise UsageError("the command is empty")
    with Store(state) as store:
        outcome = proofs.prove(store, Signer.load(store.folder, key), command)
    if outcome.complaint:
        warn(outcome.complaint)
    raise typer.Exit(outcome.exit_code)


PASSED, FAILED, NO_PROOF = 0, 1, 2
_RESULTS = {PASSED: "passed", FAILED: "failed", NO_PROOF: "no_proof", TAMPERED: "tampered"}
_HEADLINES = {
    PASSED: "Passed: every command succeeded {where}.",
    FAILED: "Failed: not every command succeeded {where}.",
    NO_PROOF: "No proof: record one with `turnwatch prove -- COMMAND`.",
    TAMPERED: "Failed: the ledger cannot be trusted.",
}
_PRUNED = "No proof of all: some for this commit were pruned. Name the commands with --require."


@app.command()
def check(
    state: State = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="Judge only this command, which must have a proof."),
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Refuse proofs of changes that are uncommitted.")
    ] = False,
    public_key: PublicKey = None,
    checkpoint: Checkpoints = None,
    json: Json = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> None:
    """Pass if the ledger is intact and each proven command last succeeded, on these files.

    Exit codes: 0 all proven, 1 one failed or ran on something else, 2 no proof, 3 tampered.
    """
    if json and as_markdown:
        raise UsageError("give --json or --markdown, not both")
    here, _ = checkout(ignoring=state_folder(state))
    found = Proofs(here)
    try:
        verdict = verify_store(state, trust_in(public_key, checkpoint or ()), found.see)
    except NoStoreError:
        verdict = None
    if verdict and not verdict.intact:
        proofs, code = [], TAMPERED
    else:
        proofs = found.judged(require or (), clean=clean)
        code = _exit_code(proofs)
    headline = _headline(code, here)
    if code in (PASSED, NO_PROOF) and found.some_were_pruned and not require:
        code, headline = NO_PROOF, _PRUNED
    if json:
        ledger = msgspec.to_builtins(verdict)
        print_json(
            {"result": _RESULTS[code], "commit": here.commit, "proofs": proofs, "ledger": ledger}
        )
    else:
        print((_markdown if as_markdown else _text)(headline, proofs, verdict))
    raise typer.Exit(code)


def _exit_code(proofs: list[Proof]) -> int:
    standings = {proof.standing for proof in proofs}
    if standings - {"proven", "missing"}:
        return FAILED
    return PASSED if standings == {"proven"} else NO_PROOF


def _headline(code: int, here: Checkout) -> str:
    where = f"on commit {here.commit[:12]}" if here.commit else "(there is no git commit here)"
    return _HEADLINES[code].format(where=where + " with uncommitted changes" * bool(here.dirty))


def _text(headline: str, proofs: list[Proof], verdict: Verdict | None) -> str:
    rows = [
        f"  {_standing(proof):<14}  {one_line(proof.command)}  {one_line(_remarks(proof))}".rstrip()
        for proof in proofs
    ]
    return "\n".join([headline, *rows, *(in_words(verdict) if verdict else ())])


def _markdown(headline: str, proofs: list[Proof], verdict: Verdict | None) -> str:
    parts = ["### Proofs", f"**{headline}**"]
    if proofs:
        rows = [
            (_standing(p), markdown.code(p.command), markdown.escape(_remarks(p))) for p in proofs
        ]
        parts.append(markdown.table(("Result", "Command", "Details"), rows))
    if verdict:
        parts.append(markdown.escape(" ".join(in_words(verdict))))
    return "\n\n".join(parts) + "\n"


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
