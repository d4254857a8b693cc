"""A policy says only what differs from its base, and no key is accepted and then ignored."""

import pytest
from msgspec.structs import replace

from tests.live import ENFORCE, eventually
from tests.transcripts import Own, append, looping
from turnwatch.core.errors import UsageError
from turnwatch.core.policy.schema import Caps
from turnwatch.files.policies import dump_policy, load_policy


@pytest.fixture
def policy(tmp_path):
    return lambda text: load_policy(append(tmp_path / "mine.toml", f"version = 1\n{text}"))


def test_caps_alone_keep_every_alert(policy):
    wanted = replace(load_policy("default"), name="mine", description="", caps=Caps(cost=5))
    assert policy("[caps]\ncost = 5") == replace(wanted, arm_tier3=False)


def test_runaway_with_caps(policy):
    wanted = replace(load_policy("runaway"), name="mine", description="", caps=Caps(cost=5))
    assert policy('base = "runaway"\n[caps]\ncost = 5') == wanted
    assert (wanted.arm_tier3, wanted.tier3.grace_seconds) == (True, 0)


@pytest.mark.parametrize("base", ["default", "runaway", "paper", "none"])
def test_the_score_is_2(policy, base):
    assert policy(f'base = "{base}"').score.version == 2


def test_score_1_inherits_thresholds_on_its_own_scale(policy):
    mine = policy("[score]\nversion = 1\n[tier2]\nthreshold = 0.2")
    assert [mine.tier(number).threshold for number in (1, 2, 3)] == [0.3, 0.2, 0.45]


@pytest.mark.parametrize(
    ("text", "is_armed"),
    [
        ("", False),
        ('base = "default"', False),
        ("[tier3]\nstop_interactive = true\nkills_per_hour = 5\ngrace_seconds = 0", False),
        ("[tier3]\nneeds_calibration = true", False),
        ('base = "runaway"\narm_tier3 = false', False),
        ("arm_tier3 = true", True),
        ('[tier3]\nrules = ["score"]', True),
        ("[tier3]\nthreshold = 0.6", True),
        ("[tier3]\nneeds_calibration = false", True),
    ],
)
def test_only_a_file_that_asks_for_stops_can_be_armed(policy, text, is_armed):
    assert policy(text).arm_tier3 == is_armed


def test_an_inherited_tier_3_alerts_and_stops_nothing(watch, agent, folder, tmp_path):
    text = "version = 1\n[caps]\nturns = 999\n[tier3]\ngrace_seconds = 0"
    sidecar = watch(folder, "--policy", append(tmp_path / "caps.toml", text), *ENFORCE)
    (looper := agent(folder / "a.jsonl")).write(Own()(*looping(20)))
    eventually(lambda: sidecar.entries("decision", tier=3))
    actions = [each["action"] for each in sidecar.entries("decision")]
    assert (actions, looper.alive) == (["flag", "escalate", "dry-run"], True)


def test_each_inherited_rule_can_be_turned_off(policy, tmp_path):
    mine = policy(
        "[tier1]\nrules = []\n[tier2]\nrules = []\nsilence_seconds = 0\n[tier3]\nrules = []\n"
        '[scope]\npushes = "none"\ndeletes_outside = false\ndestructive = []'
    )
    bare = load_policy(append(tmp_path / "bare.toml", 'version = 1\nbase = "none"'))
    assert (mine.tier1, mine.tier2, mine.scope) == (bare.tier1, bare.tier2, bare.scope)
    assert (mine.tier3.rules, mine.tier3.threshold) == ((), None)
    assert load_policy(append(tmp_path / "again.toml", dump_policy(mine))) == mine


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "mine.toml"', "base: give one of default, paper, runaway, none"),
        ("base = [1]", "base: give one of"),
        ("tier3 = 1", "tier3: Expected"),
        ("score = 1", "score: Expected"),
        ("calibration = 1", "calibration: Expected"),
        ('name = "unmatched"', "name: "),
        ('[tier2]\nrules = ["entropy_collapse"]\nthreshold = 0.3', "tier2.threshold: has no"),
        ("[tier3]\nthreshold = 11", "tier3.threshold: no score is above 1"),
        ("[rules]\nentropy_below = 0.2", "rules.entropy_below: has no effect"),
        ("[rules]\ncompletion_age = 5", "rules.completion_age: has no effect"),
        ('[match]\npaths = ["$HOME/runs"]', "match.paths: "),
        ('[match]\npaths = [""]', "match.paths: "),
        ("[score.weights]\nlooping = 1.0", "score.version = 1"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(policy, text, message):
    with pytest.raises(UsageError, match=message):
        policy(text)
