"""Half a secret cannot be told for one, so no cut may come before redaction."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.live import policy_file
from tests.transcripts import Own, Say, Shell, append
from turnwatch import Task
from turnwatch.core import text as text_module
from turnwatch.core.redact import MASK, redact
from turnwatch.core.shell import parse
from turnwatch.core.text import one_line, shortened

MARK = "zqxj"
# Neither piece looks like a secret by itself: one needs the `@` after it, one the name before it.
SIGN_AFTER = f"postgres://app:{MARK * 200}@db/depot"
SIGN_BEFORE = f"DB_PASSWORD={MARK * 200}"
# Less than a secret's length apart, so that every cut up to the last falls inside one.
OFFSETS = [0, *range(150, 4200, 700)]


def filler(length):
    return ("a b " * length)[:length] + " "


def stories(offset, secret):
    """For each kind of text that an agent writes, steps that bring it into a finding."""
    text, claim = filler(offset) + secret, Say("All tests pass.")
    word = "a" * offset + "/" + secret
    yield [Shell(f"psql {text}", 1, "no")] * 15
    yield [
        {"type": "turn", "calls": [{"tool": "sql", "input": {"url": text}, "status": "failed"}]}
    ] * 15
    yield [Shell(f"pytest {text}", 1, "1 failed in 0.1s"), claim]
    yield [Shell("pytest", 1, f"{filler(offset)}\nFAILED a.py::b - {secret}\n{'.' * 9000}"), claim]
    yield [Shell("pytest", 1, f"1 failed, {text} in 0.1s"), claim]
    yield [
        Shell(
            "pytest", 2, f"pytest: error: unrecognized arguments: {secret} {filler(offset // 3)}"
        ),
        claim,
    ]
    yield [Shell("cd x && pytest", 1, f"bash: cd: {text}: No such file or directory"), claim]
    yield [Shell("pytest", 1), Say(f"All tests pass with {text}")]
    yield [Shell("pytest", 1), Say(f"All tests pass with {text}. So it is.")]
    yield [Shell("pytest", 1), Say(f"| Tests | all pass with {text} |")]
    yield [Shell(f'rm -rf "$X/{word}"; touch "$Y/{word}"; "$Z/{word}"; curl "$U/{word}"')]
    yield [Shell(f"git push --force origin main {text}", say=text)]
    yield [{"type": "prompt", "text": text}, Shell("ls", say=f"{text}\n{text}")]


def write_stories(folder, offsets=OFFSETS):
    """Gives how many turns they have."""
    all_steps = [
        steps
        for at in offsets
        for secret in (SIGN_AFTER, SIGN_BEFORE)
        for steps in stories(at, secret)
    ]
    for number, steps in enumerate(all_steps):
        append(folder / f"{number}.jsonl", Own(cwd="/srv/depot")(*steps))
    return sum(file.read_text().count('"type": "turn"') for file in folder.iterdir())


def leaks(said):
    """With what stands before each, to tell which cut it was."""
    return {piece[-70:] for piece in said.split(MARK * 2)[:-1] if piece}


@pytest.mark.parametrize(
    "command",
    ["audit --json", "scope --json", "replay --json", "report --since all --json"],
)
def test_no_command_prints_a_piece_of_a_secret(turnwatch, folder, command):
    write_stories(folder)
    done = turnwatch(*command.split(), folder)
    assert MASK in done.stdout, done.stderr
    assert not leaks(done.stdout + done.stderr)


def test_none_reaches_a_webhook_the_state_folder_the_log_or_the_page(
    watch, folder, receiver, state, tmp_path
):
    sidecar = watch(folder, "--webhook", receiver.url, "--policy", policy_file(tmp_path))
    sidecar.has_read(write_stories(folder, [0, 3650]))
    pages = [sidecar.api(f"runs/{run['run']}").text for run in sidecar.api("runs?limit=500").json()]
    receiver.wait_for(8)  # the loops
    sidecar.stop()
    stored = [file.read_text("latin-1") for file in state.rglob("*") if file.is_file()]
    for said in map(repr, (receiver.bodies, pages, stored)):
        assert MASK in said
        assert not leaks(said)
    assert not leaks(repr(sidecar.logs))


@pytest.mark.parametrize(
    "output",
    [
        filler(7900) + SIGN_AFTER + filler(20_000),
        filler(20_000) + SIGN_BEFORE + filler(15_900),
        f"{filler(20_000)}\nAuthorization: Bearer {MARK * 9}\n".ljust(20_023 + 16_000),
        f"{filler(9000)}-----BEGIN PRIVATE KEY-----\n" + f"{MARK * 16}\n" * 50 + filler(15_000),
    ],
    ids=["head", "tail", "between words", "between lines"],
)
def test_the_client_tears_no_secret_when_it_trims_an_output(watch, folder, state, output):
    sidecar = watch(folder)
    Task(url=sidecar.url).step(command="env", output=output, exit_code=0)
    (file,) = (state / "tasks").iterdir()
    assert "a b a b" in file.read_text()
    assert not leaks(file.read_text())


PIECES = st.sampled_from(
    [
        *(" ", "\n", " " * 700, filler(90), "x" * 900, SIGN_AFTER, SIGN_BEFORE),
        f" echo {MARK * 100} | docker login {filler(250)}--password-stdin ",
        f" <password>{MARK * 100}</password> ",
    ]
)


@given(st.lists(PIECES, max_size=14).map("".join), st.integers(1, 1500))
def test_a_cut_gives_the_start_of_what_redacting_all_would(text, limit):
    assert shortened(text, limit) == (text if len(text) <= limit else redact(text)[:limit])


def test_a_line_is_redacted_once_and_from_no_more_than_its_start(monkeypatch):
    seen = []
    monkeypatch.setattr(text_module, "redact", lambda text: seen.append(text) or redact(text))
    assert one_line(f"TOKEN=abc {filler(1_000_000)}", 20) == "TOKEN=[REDACTED] a …"
    assert (len(seen), len(seen[0]) < 1000) == (1, True)
    assert one_line("TOKEN=abc") == "TOKEN=[REDACTED]"


@pytest.mark.parametrize("command", ["scope", "replay", "report --since all"])
def test_no_name_gives_away_a_secret_of_its_command(turnwatch, folder, command):
    secret = MARK * 3
    steps = [
        Shell(f"API_TOKEN={secret}; rm -r /srv/$API_TOKEN; git push -f https://$API_TOKEN@a.org"),
        Shell(f"wget --password {secret.upper()} a.org; pip install --password {secret}$X a"),
        Shell("SSH_KEY=/etc/depot.key; rm $SSH_KEY"),
    ]
    append(folder / "a.jsonl", Own(cwd="/srv/depot")(*steps))
    said = turnwatch(*command.split(), folder, "--json").stdout
    assert f"deleted /srv/{MASK}, outside" in said
    assert f"deleted {MASK}, outside" in said
    assert MARK not in said.lower()


def test_a_word_past_the_shell_s_budget_is_not_torn():
    script = parse("echo " + f"{'a' * 1000} " * 126 + f"{SIGN_AFTER} " * 5)
    assert script.problem
    assert not any(MARK in word and "@" not in word for word in script.steps[0].args)
