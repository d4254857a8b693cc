"""Which of several policies a run gets. One that no run could get is refused."""

import pytest

from tests.live import eventually
from tests.transcripts import Own, append, looping
from turnwatch.core.errors import UsageError
from turnwatch.core.policy.coverage import audit_settings
from turnwatch.files.policies import load_policies


def written(folder, *matches):
    return [
        append(folder / f"p{number}.toml", f"version = 1\n[match]\n{match}")
        for number, match in enumerate(matches)
    ]


@pytest.mark.parametrize("command", [["watch", "."], ["run", "--", "true"], ["replay", "."]])
def test_a_second_policy_for_the_same_runs_is_refused(turnwatch, tmp_path, command):
    append(tmp_path / "caps.toml", "version = 1\n[caps]\ncost = 5")
    policies = ("--policy", "runaway", "--policy=caps.toml")
    done = turnwatch(command[0], *policies, *command[1:], cwd=tmp_path, timeout=30)
    assert (done.returncode, 'base = "runaway"' in done.stderr) == (64, True), done.stderr


@pytest.mark.parametrize(
    "matches",
    [
        ("", 'paths = ["/srv"]'),
        ('paths = ["/srv"]', 'paths = ["/srv/acme/", "/srv/*/logs"]'),
        ('mode = "interactive"', 'mode = "unattended"', ""),
        ('formats = ["codex", "otlp"]', 'formats = ["codex"]\nmode = "unattended"'),
        ('models = ["claude-*"]', 'models = ["anthropic/claude-sonnet-4.5"]'),
    ],
)
def test_a_policy_that_earlier_ones_cover_is_refused(tmp_path, matches):
    with pytest.raises(UsageError, match=f"'p{len(matches) - 1}' can never apply"):
        load_policies(written(tmp_path, *matches))


@pytest.mark.parametrize(
    "matches",
    [
        ('paths = ["/srv/acme"]', 'paths = ["/srv/acme2"]', 'paths = ["/srv"]', ""),
        ('mode = "interactive"', 'formats = ["codex"]', ""),
        ('models = ["gpt-5"]', 'models = ["gpt-*"]', 'models = ["*"]', ""),
    ],
)
def test_narrow_policies_may_come_before_wide_ones(tmp_path, matches):
    assert len(load_policies(written(tmp_path, *matches))) == len(matches)


@pytest.mark.parametrize(
    ("pattern", "watched"),
    [
        ("~/real", "real"),
        ("~/re*/project", "real"),
        ("../real/", "real"),
        ("*/real/*", "real"),
        ("~/link", "real"),
        ("~/real/project", "link"),
        ("~/link/project", "link"),
    ],
)
def test_a_folder_matches_however_it_is_written(watch, home, pattern, watched):
    append(home / "real" / "project" / "a.jsonl", Own()(*looping(2)))
    (home / "link").symlink_to("real")
    (policy,) = written(home / "policies", f'paths = ["{pattern}"]')
    sidecar = watch(home / watched, "--policy", policy, "--policy", "default")
    assert eventually(sidecar.runs)[0]["policy"] == "p0"


def test_a_policy_for_a_folder_that_is_not_watched_is_refused(turnwatch, folder, tmp_path):
    (policy,) = written(tmp_path, 'paths = ["/srv/my-project"]')
    done = turnwatch("watch", folder, "--policy", policy, timeout=30)
    assert (done.returncode, "folders of transcripts" in done.stderr) == (64, True)


def test_the_audit_table_of_each_policy_that_may_apply_is_used(tmp_path):
    matches = ('paths = ["/other"]', 'mode = "interactive"', 'models = ["gpt-*"]', 'paths = ["/a"]')
    tables = (f'{match}\n[audit]\nnot_code = ["{n}"]' for n, match in enumerate((*matches, "")))
    policies = load_policies(written(tmp_path, *tables))
    assert audit_settings(policies, ["/a/b.jsonl"], "codex").not_code == ("1", "2", "3")
