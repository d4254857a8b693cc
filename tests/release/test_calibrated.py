"""A policy that a release calibrated decides as it did under that release.

0ebe030 calibrated its three on the runs in af8b1b0/: from `default`, from `strict.toml`, and with
--history from `runaway`. Each `.decisions.json` is `decided()`, run in the release's own checkout.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.transcripts import Own, Say, Shell, append, healthy, looping, objects
from turnwatch.core.policy.coverage import calibration_id
from turnwatch.files.policies import load_policy

HERE = Path(__file__).parent
RECORDED = sorted(HERE.glob("*/*.decisions.json"))


def decided(policy, folder, checkout=None):
    false_claim = [Shell("git push -f"), *looping(1), Say("All tests pass.")]
    for name, steps in {"a": looping(40), "b": healthy(60), "c": false_claim}.items():
        append(folder / f"{name}.jsonl", Own(session=name, model="known")(*steps))
    command = [
        sys.executable,
        "-m",
        "monitor" if checkout else "turnwatch",
        "replay",
        folder,
        "--policy",
        policy,
        "--json",
    ]
    said = subprocess.check_output([*command, "--signals", "--jobs=1"], cwd=checkout, text=True)
    return [
        {
            "decisions": [[each["tier"], each["turn"], each["rule"]] for each in run["decisions"]],
            "scores": [each["score"] for each in run["signals"]][::10],
        }
        for run in objects(said)
    ]


def test_both_releases_are_covered():
    assert {file.parent.name for file in RECORDED} == {"af8b1b0", "0ebe030"}


@pytest.mark.parametrize("file", RECORDED, ids=lambda file: file.name)
def test_it_decides_as_before_and_keeps_its_guarantee(file, folder):
    policy = file.with_name(file.name.replace(".decisions.json", ".toml"))
    recorded = json.loads(file.read_text())
    assert decided(policy, folder) == recorded["runs"]
    assert calibration_id(load_policy(policy)) == recorded["guarantee"]
    assert load_policy(policy).arm_tier3
