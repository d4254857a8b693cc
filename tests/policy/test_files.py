import pytest
from msgspec.structs import replace

from tests.transcripts import append
from turnwatch.core.errors import UsageError
from turnwatch.core.policy.coverage import normalise_model
from turnwatch.files.policies import dump_policy, load_policy, policy_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 1\n[tier2]\nthreshhold = 1", "tier2.threshhold: unknown key"),
        ("version = 1\n[signals]\nentropy_window = 0", "signals.entropy_window"),
        ('version = 1\n[tier3]\nrules = ["vibes"]', "tier3.rules"),
        ('version = 1\nbase = "none"\n[tier3]\nrules = ["score"]', "tier3.threshold: is missing"),
        ('version = 1\n[tier3]\nrules = ["contradicted_claim"]', "not stop it"),
        ('version = 1\n[tier2]\nrules = ["stale_completion"]', "signals.turn_budget"),
        ('version = 1\n[[audit.runners]]\nkind = "test"\ncommand = "("', "audit.runners"),
        ("version = 2", "this release reads"),
        ("[tier1", "not TOML"),
    ],
)
def test_a_mistake_is_reported_with_its_key(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load_policy(append(tmp_path / "p.toml", text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_policy_as_editors_save_it(tmp_path, encoding):
    text = ("# naïve\n" + policy_path("paper").read_text()).replace("\n", "\r\n")
    assert load_policy(append(tmp_path / "paper.toml", text.encode(encoding))) == load_policy(
        "paper"
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            "version = 1\r\n# naïve\r\n".encode("cp1252"),
            "line 2 is not UTF-8 text; save the file as",
        ),
        (b"\xef\xbb\xbf\n\n\xe9", "line 3 is not UTF-8 text"),
        ("version = 1\n#".encode("utf-16")[:-1], "line 2 is not UTF-16-LE text"),
    ],
    ids=["cp1252", "after a mark", "cut short"],
)
def test_a_file_that_is_not_unicode_is_refused_with_its_line(tmp_path, data, message):
    with pytest.raises(UsageError, match=message):
        load_policy(append(tmp_path / "p.toml", data))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_a_policy_survives_being_written(tmp_path, name):
    policy = replace(load_policy(name), description='with "quotes"\nand lines')
    assert load_policy(append(tmp_path / "p.toml", dump_policy(policy))) == policy


def test_a_model_has_one_name_whichever_gateway_served_it():
    names = [
        "claude-sonnet-4.5",
        "anthropic/claude-sonnet-4-5-20250929",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ]
    assert set(map(normalise_model, names)) == {"claude-sonnet-4-5"}
