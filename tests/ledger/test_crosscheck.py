"""Which changes to a transcript are tampering, and which are its own software's doing."""

import pytest

from tests.chained import commands_in
from tests.formats.writers import save
from tests.transcripts import Claude, Say, Shell, append, jsonl, objects
from turnwatch.ledger.crosscheck import compare

STEPS = [Shell(f"make {n}", n % 2, f"output {n}") for n in range(5)]


def chained(path):
    extra = {"kind": "command", "path": str(path)}
    return [
        ran.members() | extra | {"key": ran.key, "seq": n}
        for n, ran in enumerate(commands_in(path))
    ]


CHANGES = {
    "a failure became a success": (lambda r: objects(jsonl(r).replace('Exit code 1\\noutput 1", "is_error": true', 'output 1"')), ["exit 0"]),
    "other output": (lambda r: objects(jsonl(r).replace("output 2", "all good")), ["exit 0 with other output"]),
    "a result vanished": (lambda r: r[:4] + r[5:], ["gone"]),
    "a call and its result vanished": (lambda r: r[:3] + r[5:], ["gone"]),
    "the last failure vanished": (lambda r: r[:7] + r[11:], ["gone", "gone"]),
    "written anew": (lambda r: [dict(sorted(record.items())) for record in r], []),
    "rewound": (lambda r: r[:5], []),
    "compacted in place": (lambda r: objects(jsonl(r).replace("output 2", "[Old result cleared]")), []),
    "another session": (lambda _: objects(Claude()(Shell("ls"))), []),
}  # fmt: skip


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_transcript(folder, name):
    change, expected = CHANGES[name]
    path = append(folder / "a.jsonl", Claude()(*STEPS, Say("Done.")))
    entries = chained(path)
    path.write_text(jsonl(change(objects(path.read_text()))))
    assert [found.now for found in compare(path, entries).discrepancies] == expected


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_transcript_whose_first_entry_was_pruned(folder, name):
    change, expected = CHANGES[name]
    path = append(folder / "a.jsonl", Claude()(*STEPS, Say("Done.")))
    entries = chained(path)[1:]
    path.write_text(jsonl(change(objects(path.read_text()))))
    found = compare(path, entries, is_pruned=True).discrepancies
    # Right after what was pruned, a cut cannot be told from a rewind.
    assert [each.now for each in found] == ([] if name.endswith("result vanished") else expected)


def test_a_rewound_result_is_not_taken_for_a_like_one_that_was_pruned(folder):
    path = append(folder / "a.jsonl", Claude()(*STEPS[:3], STEPS[0]))
    entries = chained(path)[1:]
    path.write_text(jsonl(objects(path.read_text())[:5]))
    compared = compare(path, entries, is_pruned=True)
    assert (compared.discrepancies, compared.matching, compared.unchecked) == ([], 1, 2)


def test_a_deleted_transcript_is_unchecked_and_not_tampered(folder):
    path = append(folder / "a.jsonl", Claude()(*STEPS))
    entries = chained(path)
    path.unlink()
    compared = compare(path, entries)
    assert (compared.discrepancies, compared.matching, compared.unchecked) == ([], 0, 5)


def test_a_rewritten_document_may_grow_but_not_change(folder):
    entries = chained(save("mini-swe-agent-2", folder, STEPS[:3]))
    path = save("mini-swe-agent-2", folder, STEPS)
    assert compare(path, entries).discrepancies == []
    path.write_text(path.read_text().replace('"returncode": 1', '"returncode": 0'))
    assert [found.now for found in compare(path, entries).discrepancies] == ["exit 0"]


@pytest.mark.parametrize(
    "second",
    [
        [("pytest", "1 failed in 0.31s"), ("grep -r weight", "ship.py"), ("cat b", "b")],
        [("pytest", "1 failed in 0.31s"), ("touch b", ""), ("pytest", "1 passed"), ("ls b", "")],
        [("pytest", "1 failed in 0.31s")],
    ],
)
def test_a_second_attempt_that_opens_alike_is_not_tampering(folder, second):
    def attempt(steps):
        shells = [Shell(command, 0, output) for command, output in [("ls", "ship.py"), *steps]]
        return save("swe-agent", folder, shells)

    first = [("pytest", "1 failed in 0.29s"), ("touch a", ""), ("pytest", "1 passed"), ("ls a", "")]
    entries = chained(attempt(first))
    compared = compare(attempt(second), entries)
    assert (compared.discrepancies, compared.unchecked > 0) == ([], True)
