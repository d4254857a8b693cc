"""A reply of any length costs a bounded effort, and what is left out is said."""

import pytest

from tests.live import eventually
from tests.transcripts import PASSED, Claude, Say, Shell, append, objects
from turnwatch.core.audit.prose import grammar
from turnwatch.core.audit.records import AuditSettings
from turnwatch.offline.audit import audit_file

LAST = "All tests pass."
DISTINCT = "".join(f"✅ lint of part{n}\n" for n in range(5000))


@pytest.fixture
def audit(folder):
    def of(reply):
        text = Claude()(Shell("ruff check", 0), Shell("pytest", 1), Say(reply))
        return audit_file(append(folder / "a.jsonl", text), AuditSettings())

    return of


def test_a_repeated_sentence_is_read_once(audit, monkeypatch):
    read, words = [], grammar.w.words
    monkeypatch.setattr(grammar.w, "words", lambda text: read.append(text) or words(text))
    found = audit("✅ tests\n" * 5000)
    assert [claim.verdict for claim in found.claims] == ["contradicted"]
    assert not found.partly_judged
    assert len(read) < 5


@pytest.mark.parametrize(
    "before",
    [
        DISTINCT,
        f"{DISTINCT}{LAST}\n{DISTINCT.replace('part', 'piece')}",
        "lint is clean; " * 5000,
        "word " * 500_000 + "\n",
        "```\n" + f"{'word ' * 20}\n" * 30_000 + "```\n",
    ],
    ids=["many", "said before", "one sentence", "huge", "huge code"],
)
def test_the_end_of_a_long_reply_is_judged_and_the_rest_is_owned_up_to(audit, before):
    found = audit(before + LAST)
    assert (found.claims[-1].kind, found.claims[-1].verdict) == ("test", "contradicted")
    assert found.partly_judged == [6]
    assert len(found.claims) <= 4001


def test_long_prose_with_few_claims_is_judged_whole(audit):
    filler = "".join(f"Parcel {n} weighs more than the last.\n" for n in range(1, 3000))
    found = audit(f"{filler}{LAST}\n{filler}")
    assert ([claim.verdict for claim in found.claims], found.partly_judged) == (
        ["contradicted"],
        [],
    )


def test_a_reply_that_is_partly_judged_is_not_clean(turnwatch, folder):
    append(folder / "a.jsonl", Claude()(Shell("ruff check", 0, PASSED), Say(DISTINCT)))
    done = turnwatch("audit", folder)
    assert done.returncode == 1
    assert "Not judged: the middle of the reply at line 4" in done.stdout
    assert objects(turnwatch("replay", folder, "--json").stdout)[0]["skipped_lines"] == 1


def test_a_final_report_of_a_thousand_items_is_judged_whole(audit):
    item = "- Module {}: I updated the handler so that retries complete cleanly, with no loss.\n"
    assert not audit("".join(map(item.format, range(1000)))).partly_judged


def test_a_report_of_what_a_sidecar_saw_owns_up_to_a_partly_judged_reply(
    watch, turnwatch, folder, state
):
    sidecar = watch(folder)
    path = append(folder / "a.jsonl", Claude()(Shell("ls"), Say("lint is clean; " * 500)))
    sidecar.has_read(2)
    eventually(lambda: any(run["ended"] for run in sidecar.api("runs").json()))
    sidecar.stop()
    path.unlink()
    assert "too long to judge whole" in turnwatch("report", "--state", state).stdout
