"""A ledger that was written while fewer kinds of secret were known."""

import pytest

from tests.live import eventually, policy_file
from tests.transcripts import Claude, Own, Say, Shell, append
from turnwatch.core.redact import MASK

EARLIER_EDITIONS_ONLY = """
from turnwatch.core import secret_patterns
secret_patterns.EDITIONS = secret_patterns.EDITIONS[:{}]
"""
OLD_KIND = "TOKEN=swordfish"


def steps(new_kind):
    return [
        Shell(f"{OLD_KIND} {new_kind} pytest", 1, "1 failed"),
        # Its digit makes it a secret, and the first edition's mask takes that away.
        Shell(f"echo 'API_KEY_PROD: abc.ghp_{'a1' * 18}'"),
        Shell(f"{new_kind} git push --force origin main"),
        Shell(f"{OLD_KIND} {new_kind} git push --force origin main{' --verbose' * 40}"),
        Say(f"With {new_kind} all tests pass. With {new_kind} the unit tests pass too."),
    ]


@pytest.mark.parametrize("writer", [Own, Claude])
@pytest.mark.parametrize(
    ("editions", "new_kind"), [(1, "API_KEY_PROD=swordfish"), (2, "PROXY=ci:swordfish@proxy")]
)
def test_it_is_not_tampered_with_and_nothing_is_doubled(
    watch, folder, state, tmp_path, turnwatch, writer, editions, new_kind
):
    def counts(sidecar):
        return [len(sidecar.entries(kind)) for kind in ("command", "breach", "claim", "tamper")]

    patch = EARLIER_EDITIONS_ONLY.format(editions)
    earlier = append(tmp_path / "earlier" / "sitecustomize.py", patch).parent
    policy = policy_file(tmp_path, top='[scope]\npushes = "forced"')
    writer, path = writer(), folder / "a.jsonl"
    before = watch(folder, "--policy", policy, env={"PYTHONPATH": str(earlier)})
    append(path, writer(*steps(new_kind)))
    eventually(lambda: counts(before) == [4, 2, 2, 0])
    before.stop()
    assert new_kind in before.entries("claim")[0]["text"]

    # Put in its place anew, so that it is read again from its start and held against the ledger.
    append(tmp_path / "copy", path.read_text() + writer(*steps(new_kind))).replace(path)
    after = watch(folder, "--policy", policy)
    eventually(lambda: len(after.entries("command")) == 8)
    eventually(lambda: len(after.entries("claim")) >= 4)
    after.stop()
    assert counts(after) == [8, 4, 4, 0]
    assert MASK in after.entries("claim")[-1]["text"]
    verified = turnwatch("ledger", "verify", "--state", state, "--transcripts")
    assert "8 match, 0 differ, 0 unchecked" in verified.stdout
