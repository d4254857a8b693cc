import hashlib
import json
import resource
import sqlite3
from contextlib import closing

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.live import eventually
from tests.transcripts import Own, append, looping, objects
from turnwatch.core.errors import StoreError
from turnwatch.ledger import entries
from turnwatch.ledger.appending import Redacted
from turnwatch.ledger.appending import append as chain
from turnwatch.ledger.chain import TamperedError
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.verify import Trust, verify
from turnwatch.store.store import FILE_NAME, Store


def fill(folder, commands=8):
    """Gives the lines, and the last checkpoint."""
    with Store(folder) as store:
        notary = Notary(Signer.load(folder))
        for n in range(commands):
            with store.transaction():
                chain(store, Redacted("command", "", {"command": f"make é{n}", "exit_code": n % 2}))
            if n % 3 == 2:
                notary.sign(store)
        last = notary.sign(store)
        return list(store.ledger.lines()), last


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("signed"))


def rehashed(lines):
    prev = entries.NO_HASH
    for seq, line in enumerate(lines, 1):
        members = {k: v for k, v in entries.decode(line).items() if k != "hash"}
        line = entries.with_hash(entries.body_of(members | {"seq": seq, "prev": prev}))
        prev = entries.stated_hash(line)
        yield line


def by_the_manual(lines, public_key):
    """A verifier written from docs/reference/ledger.md alone."""
    prev, signatures = "0" * 64, 0
    for seq, line in enumerate(lines, 1):
        try:
            entry, body = json.loads(line), line[:-75]
            sound = (entry["v"], entry["seq"], entry["prev"]) == (1, seq, prev)
            prev = hashlib.sha256(body).hexdigest()
            if not sound or line[-75:] != b',"hash":"%s"}' % prev.encode():
                return False
            if entry["kind"] == "checkpoint" or "proof" in entry or "signature" in entry:
                key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
                key.verify(bytes.fromhex(entry["signature"]), b"turnwatch ledger 1\n" + body[:-143])
                signatures += 1
        except (ValueError, KeyError, TypeError, InvalidSignature):
            return False
    return signatures > 0


@pytest.mark.faults
@settings(max_examples=10 * settings.default.max_examples)
@given(data=st.data())
def test_every_single_mutation_is_caught(signed, data):
    original, last = signed
    lines, place = list(original), st.integers(0, len(original) - 1)
    at, how = (
        data.draw(place),
        data.draw(st.sampled_from(["byte", "field", "delete", "swap", "double", "cut"])),
    )
    if how == "byte":
        line = bytearray(lines[at])
        line[data.draw(st.integers(0, len(line) - 1))] ^= data.draw(st.integers(1, 255))
        lines[at] = bytes(line)
    elif how == "field":
        lines[at] = lines[at].replace(b'"time":"', b'"time":"1')
    elif how == "swap":
        other = data.draw(place.filter(lambda other: other != at))
        lines[at], lines[other] = lines[other], lines[at]
    elif how == "double":
        lines.insert(at, lines[at])
    else:
        del lines[at : None if how == "cut" else at + 1]
    if how != "byte" and data.draw(st.booleans()):
        lines = list(rehashed(lines))

    assert not verify(lines, Trust(last.public_key, "given", (last,))).intact
    by_key_alone = verify(lines, Trust(last.public_key, "given")).intact
    assert by_the_manual(lines, last.public_key) == by_key_alone


def test_verify_names_the_first_bad_entry(signed, turnwatch, tmp_path):
    lines, last = signed
    assert by_the_manual(lines, last.public_key)
    text = b"\n".join(lines).decode()
    saved = append(tmp_path / "saved", text.replace("\n", "\r\n").encode("utf-16"))
    assert turnwatch("ledger", "verify", saved, "--public-key", last.public_key).returncode == 0
    done = turnwatch("ledger", "verify", "-", input=text.replace("é1", "é9"))
    assert (done.returncode, done.stdout) == (3, "Tampered: entry 2 does not match its hash.\n")


def test_it_says_how_many_entries_no_checkpoint_covers(signed, turnwatch):
    done = turnwatch("ledger", "verify", "-", "--json", input=b"\n".join(signed[0][:-1]).decode())
    assert (json.loads(done.stdout)["intact"], json.loads(done.stdout)["uncovered"]) == (True, 2)


def test_a_webhooks_checkpoint_shows_a_cut_tail_and_a_swapped_ledger(
    watch, folder, receiver, turnwatch, state, tmp_path
):
    sidecar = watch(folder, "--webhook", receiver.url)
    append(folder / "a.jsonl", Own()(*looping(19)))
    kept = append(tmp_path / "body.json", receiver.wait_for(1)[0].body)
    sidecar.stop()
    export = turnwatch("ledger", "export", "--state", state).stdout
    assert objects(export)[-1]["kind"] == "checkpoint"

    def status(text):
        return turnwatch("ledger", "verify", "-", "--checkpoint", kept, input=text).returncode

    assert status(export) == 0
    assert status("".join(export.splitlines(True)[:5])) == 3
    assert status(b"\n".join(fill(tmp_path / "other", 40)[0]).decode()) == 3


def forge(state):
    with closing(sqlite3.connect(state / FILE_NAME)) as db, db:
        db.execute(
            'UPDATE ledger SET line = replace(line, \'"time":"\', \'"time":"1\') WHERE seq = 2'
        )


def test_appending_never_heals_a_broken_chain(state, turnwatch):
    fill(state)
    forge(state)
    with Store(state) as store:
        with store.transaction():
            chain(store, Redacted("command", "", {}))
        with pytest.raises(TamperedError):
            Notary(Signer.load(state)).sign(store)
    assert "entry 2" in turnwatch("ledger", "verify", "--state", state).stdout


def test_a_running_sidecar_escalates_a_forged_ledger(watch, folder, state, receiver):
    sidecar = watch(folder, "--webhook", receiver.url)
    forge(state)
    assert receiver.wait_for(1)[0].json["type"] == "ledger.tampered"
    eventually(lambda: sidecar.metric("tampering_total", target="ledger") == 1)


def test_the_key_and_the_store_are_private(state):
    fill(state)
    assert [path.name for path in (state, *state.iterdir()) if path.stat().st_mode & 0o077] == []


def test_a_full_store_says_so_and_keeps_what_was_committed(state, turnwatch):
    fill(state)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    done = turnwatch(
        "prove", "--state", state, "--", "echo", "x" * 100_000, preexec_fn=limit, cwd=state
    )
    assert done.returncode == 74
    assert "full" in done.stderr
    assert "Intact: 11 entries" in turnwatch("ledger", "verify", "--state", state).stdout


def test_a_read_only_store_says_so_and_can_still_be_read(state):
    lines, _ = fill(state)
    with Store(state, create=False) as store:
        store.db.execute("PRAGMA query_only = ON")  # root ignores file modes
        with pytest.raises(StoreError, match="read-only"), store.transaction():
            chain(store, Redacted("command", "", {}))
        assert list(store.ledger.lines()) == lines


def test_a_corrupt_or_later_store_is_refused_and_left_as_it_is(state, turnwatch):
    fill(state)
    with closing(sqlite3.connect(state / FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 99")
    assert "upgrade turnwatch" in turnwatch("ledger", "verify", "--state", state).stderr
    (state / FILE_NAME).write_bytes(b"rubbish" * 1000)
    done = turnwatch("prove", "--state", state, "--", "true")
    assert done.returncode == 74
    assert "corrupt" in done.stderr
    assert (state / FILE_NAME).read_bytes() == b"rubbish" * 1000
