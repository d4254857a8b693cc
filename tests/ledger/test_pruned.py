"""A ledger whose start was dropped, and one that is verified from its last checkpoint."""

import math
import sqlite3
import subprocess
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.fleet.simulated import a_sync
from tests.ledger.test_ledger import fill, rehashed
from turnwatch.core.errors import StoreError, UsageError
from turnwatch.fleet.witness import Head, witness
from turnwatch.ledger import entries, notary
from turnwatch.ledger.anchors import anchor
from turnwatch.ledger.appending import Redacted, append, redacted
from turnwatch.ledger.chain import TamperedError
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.pruning import Cut
from turnwatch.ledger.verify import Trust, verify, verify_store
from turnwatch.store.store import FILE_NAME, Store
from turnwatch.store.unreported import Marks
from turnwatch.uplink.reporter import gather


def prune(folder, confirmed=9):
    """Of a filled ledger, whose checkpoints are 4, 8 and 11. Gives the lines that are left."""
    with Store(folder) as store:
        signing = Notary(Signer.load(folder))
        signing.verify(store)
        cut = Cut(signing, math.inf, confirmed)
        while cut.find_end(store):
            pass
        with store.transaction():
            cut.sign_anchor(store)
            while cut.drop_some(store):
                pass
        return list(store.ledger.lines())


def sql(folder, statement):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        return db.execute(statement).fetchall()


def add(store, count):
    with store.transaction():
        for n in range(count):
            append(store, Redacted("command", "", {"command": f"make {n}"}))


def test_it_verifies_from_the_anchor_and_says_what_is_gone(state, turnwatch):
    _, last = fill(state)
    lines = prune(state)
    for verdict in (verify_store(state, Trust()), verify(lines, Trust(last.public_key, "given"))):
        assert (verdict.intact, verdict.pruned, verdict.entries) == (True, 8, 5)
    said = turnwatch("ledger", "verify", "--state", state).stdout
    assert "8 earlier ones were pruned, as a signed anchor allows" in said
    assert turnwatch("prove", "--state", state, "--", "true").returncode == 0


@pytest.mark.parametrize(("is_pruned", "dropped", "bad"), [(False, 4, 1), (True, 9, 9)])
def test_what_no_anchor_allows_is_tampering(state, is_pruned, dropped, bad):
    fill(state)
    if is_pruned:
        prune(state)
    sql(state, f"DELETE FROM ledger WHERE seq <= {dropped}")
    verdict = verify_store(state, Trust())
    assert (verdict.intact, verdict.bad_entry, verdict.pruned_until) == (False, bad, None)
    with Store(state) as store, pytest.raises(TamperedError, match=f"entry {bad} is missing"):
        Notary(Signer.load(state)).verify_and_sign(store)


@pytest.mark.parametrize("signer", [None, Signer(Ed25519PrivateKey.generate())])
def test_an_anchor_needs_the_ledgers_signature(state, signer):
    _, last = fill(state)
    with Store(state) as store:
        with store.transaction():
            append(store, redacted(anchor(4, last.time)), signer)
            store.ledger.drop_through(4)
        assert not verify(store.ledger.lines(), Trust(last.public_key, "given")).intact
        with pytest.raises(TamperedError):
            Notary(Signer.load(state)).verify_and_sign(store)


@pytest.mark.parametrize("is_rehashed", [False, True])
def test_pruning_destroys_no_evidence_of_tampering(state, monkeypatch, is_rehashed):
    lines, _ = fill(state)
    lines[1] = lines[1].replace(b"make", b"fake")
    with Store(state) as store:
        for seq, line in enumerate(list(rehashed(lines) if is_rehashed else lines)[:8], 1):
            store.db.execute("UPDATE ledger SET line = ? WHERE seq = ?", (line.decode(), seq))
        monkeypatch.setattr(notary, "SHORT_CHAIN", 1)
        signing = Notary(Signer.load(state))
        assert signing.resume(store) == 0
        with pytest.raises(TamperedError):
            Cut(signing, math.inf, 9).find_end(store)


def test_a_checkpoint_in_the_pruned_part_does_not_pass_for_checked(state):
    _, old = fill(state)
    fill(state)
    prune(state, confirmed=20)
    with pytest.raises(UsageError, match="pruned"):
        verify_store(state, Trust(kept=(old,)))


def test_a_signer_whose_own_entries_were_pruned_goes_on(state):
    fill(state)
    with Store(state) as store:
        signing = Notary(Signer.load(state))
        add(store, 1)
        signing.verify_and_sign(store)
        fill(state)
        prune(state, confirmed=22)
        add(store, 1)
        assert signing.verify_and_sign(store).seq == store.ledger.head()[0]


def test_a_reader_that_pruning_overtakes_is_told_so(state):
    with Store(state) as store:
        add(store, 1200)
        Notary(Signer.load(state)).sign(store)
        fill(state)
        next(lines := store.ledger.lines())
        prune(state, confirmed=1202)
        with pytest.raises(StoreError, match="pruned while"):
            list(lines)


@pytest.mark.parametrize("held", [0, 4])
def test_a_collector_that_lacks_the_pruned_entries_joins_at_the_anchor(state, held):
    lines, last = fill(state)
    head, earlier = witness(Head(), a_sync(entries=[e.decode() for e in lines[:held]]), None)
    prune(state)
    with Store(state) as store:
        news = gather(store, Marks(held), with_entries=True, sharing=()).members
    assert witness(head, a_sync(**news | {"anchor": lines[7].decode()}), None) == (head, [])
    head, taken = witness(head, a_sync(**news), None)
    assert (head.ledger_fault, head.ledger_seq, head.ledger_signed) == (None, 13, 13)
    copy = [each.line for each in earlier + taken]
    verdict = verify(copy, Trust(last.public_key, is_copy=True))
    assert (verdict.intact, verdict.pruned) == (True, 8 - held)
    assert not verify(copy[:-4] + copy[-3:], Trust(is_copy=True)).intact


def test_a_long_chain_is_signed_at_once_and_verified_afterwards(state, folder, watch, receiver):
    with Store(state) as store:
        add(store, notary.SHORT_CHAIN + 10)
        head = Notary(Signer.load(state)).sign(store).seq
    sql(state, "UPDATE ledger SET line = replace(line, 'make', 'fake') WHERE seq = 4000")
    with Store(state) as store:
        signing = Notary(Signer.load(state))
        assert signing.resume(store) == 0
        add(store, 1)
        assert signing.verify_and_sign(store).prev == entries.stated_hash(
            store.ledger.line(head + 1)
        )
    watch(folder, "--webhook", receiver.url)
    alert = receiver.wait_for(1, timeout=40)[0].json
    assert (alert["type"], "entry 4000" in str(alert)) == ("ledger.tampered", True)


def test_a_failure_that_was_pruned_does_not_let_check_pass(state, turnwatch, tmp_path):
    def command(name, *arguments):
        return turnwatch(name, "--state", state, *arguments, cwd=tmp_path)

    def commit():
        for words in ("init", "-c user.name=a -c user.email=a@a commit --allow-empty -m a"):
            subprocess.run(["git", *words.split()], cwd=tmp_path, check=True, capture_output=True)

    commit()
    command("prove", "--", "false")
    command("prove", "--", "true")
    prune(state, confirmed=5)
    prune(state, confirmed=7)  # a later anchor still tells of it
    unnamed = command("check")
    assert (unnamed.returncode, "--require" in unnamed.stdout) == (2, True)
    assert command("check", "--require", "true").returncode == 0
    prune(state, confirmed=99)
    assert "--require" in command("check").stdout
    commit()
    command("prove", "--", "true")
    assert command("check").returncode == 0


def test_a_kept_checkpoint_that_pruning_overtook_is_no_alarm(state):
    """A slow process may write its checkpoint over a later one."""
    fill(state)
    late = (state / "checkpoint.json").read_bytes()
    fill(state)
    prune(state, confirmed=20)
    (state / "checkpoint.json").write_bytes(late)
    assert verify_store(state, Trust()).intact
    with Store(state) as store:
        assert Notary(Signer.load(state)).verify_and_sign(store).seq == store.ledger.head()[0]
