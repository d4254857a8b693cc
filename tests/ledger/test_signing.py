"""Signing many times in one transaction, as a storm of alerts does."""

from contextlib import suppress

from turnwatch.ledger import entries
from turnwatch.ledger.appending import Redacted, append
from turnwatch.ledger.keys import Signer
from turnwatch.ledger.notary import Notary
from turnwatch.ledger.verify import Trust, verify_store
from turnwatch.store.store import Store


def sign_each(store, notary, keys):
    for key in keys:
        append(store, Redacted("command", str(key), {}))
        notary.sign(store, hurry=True)


def test_each_entry_is_verified_once(state, monkeypatch):
    checked, matches = [], entries.matches_its_hash
    monkeypatch.setattr(entries, "matches_its_hash", lambda e: checked.append(e) or matches(e))
    with Store(state) as store, store.transaction():
        sign_each(store, Notary(Signer.load(state)), range(50))
    assert len(checked) == 50
    assert verify_store(state, Trust()).intact


def test_a_signature_that_was_rolled_back_is_not_built_on(state):
    with Store(state) as store:
        notary = Notary(Signer.load(state))
        with suppress(KeyError), store.transaction():
            sign_each(store, notary, "ab")
            raise KeyError
        with store.transaction():
            for key in "cdefg":
                append(store, Redacted("command", key, {}))
            notary.sign(store)
    assert verify_store(state, Trust()).intact
