import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.fleet.simulated import Chain, a_request, a_sync
from turnwatch.core.fleet import SealedEntry
from turnwatch.fleet import schema
from turnwatch.fleet.grants import grant
from turnwatch.fleet.source import standing
from turnwatch.fleet.witness import Head, witness
from turnwatch.ledger.keys import Signer

KEY, OTHER_KEY = (Signer(Ed25519PrivateKey.generate()) for _ in "ab")


class Forger:
    public_key, sign = KEY.public_key, OTHER_KEY.sign


def three(command="ls"):
    return Chain().add(command="pwd").add(command=command).add("checkpoint", KEY)


def sealed(line, **changed):
    members = json.loads(line) | changed
    return SealedEntry(
        **{name: members.pop(name) for name in ("seq", "prev", "hash")}, members=members
    )


def after_three(**members):
    head, taken = witness(Head(), a_sync(**three().after()), None)
    assert (head.ledger_seq, head.ledger_signed, head.public_key) == (3, 3, KEY.public_key)
    return witness(head, a_sync(**members), lambda *_: {each.seq: each.hash for each in taken})


def fourth(entry):
    return three().after(3) | {"entries": [entry]}


FAULTS = {
    "cut": ({"after": 3}, "entry 3 is missing or damaged"),
    "another head": (three("id").after(3), "entry 3 is not the one"),
    "another past": (three("id").after(2) | {"entries": []}, "entry 2 is not the one"),
    "another overlap": (three("id").after(), "entry 2 is not the one"),
    "an edited overlap": (
        {"entries": [three().lines[0].replace("pwd", "top")]},
        "entry 1 is not the one",
    ),
    "edited": (
        fourth(three().add(command="rm").lines[3].replace("rm", "ls")),
        "does not match its hash",
    ),
    "a gap": (fourth(three().add().add().lines[4]), "entry 4 is missing"),
    "not JSON": (fourth("\0"), "not a JSON object"),
    "another key": (three().add("checkpoint", OTHER_KEY).after(3), "another key"),
    "forged": (three().add("checkpoint", Forger).after(3), "false signature"),
    "unsigned": (three().add("checkpoint").after(3), "should be signed"),
    "sealed, unlinked": (fourth(sealed(three().add().lines[3], prev="0" * 64)), "does not follow"),
}


@pytest.mark.parametrize(("members", "fault"), FAULTS.values(), ids=FAULTS)
def test_tampering_is_caught_and_the_head_stays(members, fault):
    head, taken = after_three(**members)
    assert fault in head.ledger_fault
    assert (head.ledger_seq, head.ledger_head, taken) == (3, three().hash(3), [])


SOUND = {
    "a restart": ({}, 3),
    "sent again": (three().after(), 3),
    "late": (three().after(1) | {"entries": three().lines[1:2]}, 3),
    "overlapping": (three().add().after(1), 4),
    "ahead of a restored database": (three().add().add().after(4), 3),
    "sealed": (fourth(sealed(three().add("claim", text="Done.").lines[3], text="")), 4),
    "a later format": (three().add().add(v=2).after(3), 4),
}


@pytest.mark.parametrize(("members", "seq"), SOUND.values(), ids=SOUND)
def test_what_is_no_fault(members, seq):
    head, taken = after_three(**members)
    assert (head.ledger_fault, head.ledger_seq, len(taken)) == (None, seq, seq - 3)


def test_a_fault_is_for_good_is_shown_and_ends_that_sidecars_grants(stored):
    stored.sync(**three().after())
    fault = stored.sync(**three("id").after()).ledger_fault
    assert "entry 2" in fault
    again = stored.sync(identity={"pod": "p"}, **three().add().after(3))
    assert (again.ledger_fault, again.ledger_seq) == (fault, 3)
    [shown] = stored.do(standing)["ledger_faults"]
    assert (shown["identity"], shown["fault"]) == ({"pod": "p"}, fault)
    assert fault in stored.do(grant, "one", a_request()).refusal
    assert stored.do(grant, "two", a_request()).refusal is None


def test_the_head_outlives_the_entries(stored):
    stored.sync(**three().after())
    stored.execute(schema.entries.delete())
    assert stored.sync(**three().after()).ledger_fault is None
    assert "entry 3" in stored.sync(**three("id").after()).ledger_fault
