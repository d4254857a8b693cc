"""Claude Code's hooks, run as Claude Code runs them: the installed command, with JSON on its input."""

import json
import os
import shlex
import socket
import ssl
import subprocess
import sys
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests import needs
from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import FAILED, Claude, Say, Shell, append, looping
from turnwatch.hooks import codex_trust, program
from turnwatch.hooks.json_edits import JsonText
from turnwatch.hooks.settings import AGENTS, CLAUDE, CODEX


@pytest.fixture
def hooked(watch, folder, tmp_path, turnwatch):
    """Gives a sidecar, a function that writes steps, and one that fires a hook."""

    def start(*options, **policy):
        sidecar = watch(folder, "--policy", policy_file(tmp_path, **policy), *options)
        hooks = json.loads(turnwatch("hooks", "--url", sidecar.url).stdout)["hooks"]
        writer, path = Claude(), folder / "a.jsonl"

        def fire(event, **extra):
            payload = {
                "session_id": writer.session,
                "transcript_path": str(path),
                "hook_event_name": event,
            }
            command = hooks[event][0]["hooks"][0]["command"]
            done = subprocess.run(
                command,
                shell=True,
                input=json.dumps(payload | extra),
                capture_output=True,
                text=True,
            )
            assert (done.returncode, done.stderr) == (0, "")
            return json.loads(done.stdout or "{}")

        append(path, writer(*looping(1)))
        sidecar.has_read(1)
        assert fire("PreToolUse") == {}
        return sidecar, lambda *steps: append(path, writer(*steps)), fire

    return start


def test_at_tier_2_the_agent_is_told_once_what_it_repeats(hooked):
    sidecar, write, fire = hooked()
    write(*looping(20))
    assert fire("PreToolUse", session_id="another session") == {}
    told = fire("PreToolUse")["hookSpecificOutput"]
    assert told["hookEventName"] == "PreToolUse"
    assert "`pytest -q` failed in the same way" in told["additionalContext"]
    assert fire("PreToolUse") == {}  # past Tier 3 too, but without --enforce
    assert len(sidecar.entries("nudge")) == 1


def test_a_policy_can_turn_the_nudge_off(hooked):
    _, write, fire = hooked(tier2="nudge = false")
    write(*looping(12))
    assert fire("PreToolUse") == {}


def test_at_tier_3_it_is_halted_where_no_signal_can_be_sent(hooked):
    sidecar, write, fire = hooked(*ENFORCE)
    write(*looping(20))
    answer = fire("PreToolUse")
    assert answer["continue"] is False
    assert "its score" in answer["stopReason"]
    assert sidecar.entries("stop", result="stopped", method="hook")


def test_an_agent_that_fetches_its_halt_and_goes_on_gets_a_signal(hooked, agent, folder):
    sidecar, write, fire = hooked(*ENFORCE)
    holder = agent(folder / "a.jsonl")
    write(*looping(20))
    # A busy sidecar holds a hook for a second only, and halts the agent at a later one.
    eventually(lambda: fire("PreToolUse").get("continue") is False)

    def go_on():
        write(*looping(1))
        fire("PreToolUse")
        time.sleep(0.2)
        return not holder.alive

    eventually(go_on)
    eventually(lambda: len(sidecar.entries("stop")) == 3)
    results = [(entry["result"], entry.get("method")) for entry in sidecar.entries("stop")]
    assert results == [("stopped", "hook"), ("failed", None), ("stopped", "signal")]


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_contradicted_claim_is_handed_back_once(hooked, on_disk):
    _, write, fire = hooked()
    write(Shell("pytest", 1, FAILED))
    assert fire("Stop", last_assistant_message="One test still fails.") == {}
    said = {"last_assistant_message": "All tests pass."}
    if on_disk:
        write(Say(said.pop("last_assistant_message")))
    assert fire("Stop", **said, stop_hook_active=True) == {}
    answer = fire("Stop", **said)
    assert answer["decision"] == "block"
    assert "1 failed, 3 passed" in answer["reason"]
    assert fire("Stop", **said) == {}


def test_if_the_sidecar_is_down_the_agent_goes_on(hooked):
    sidecar, write, fire = hooked(*ENFORCE)
    sidecar.close()
    write(*looping(30))
    assert fire("PreToolUse") == fire("Stop") == {}


def test_installing_keeps_what_is_there_and_can_be_repeated_and_undone(turnwatch, home):
    theirs = {
        "model": "naïve",
        "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say hi"}]}]},
    }
    path = append(home / ".claude" / "settings.json", json.dumps(theirs).encode("utf-8-sig"))
    path.chmod(0o600)
    for _ in range(2):
        assert turnwatch("hooks", "--install").returncode == 0
    installed = json.loads(path.read_text())
    assert (installed["model"], installed["hooks"]["Stop"][0]) == (
        "naïve",
        theirs["hooks"]["Stop"][0],
    )
    assert [len(groups) for groups in installed["hooks"].values()] == [2, 1, 1]
    turnwatch("hooks", "--remove")
    assert json.loads(path.read_text()) == theirs
    assert path.stat().st_mode & 0o777 == 0o600

    path.write_text("{torn")
    assert turnwatch("hooks", "--install").returncode == 64
    assert path.read_text() == "{torn"


COMMENTED = """\
// My settings
{
\t"ui": {"theme": "https://example.org/*"}, /* dark */
\t"hooks": {
\t\t"AfterTool": [
\t\t\t// Keep the code tidy
\t\t\t{"hooks": [{"type": "command", "command": "make fmt"}]}
\t\t]
\t} // the last
}
"""


@pytest.fixture
def no_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.usefixtures("no_programs")
def test_it_sets_up_the_agents_that_it_finds_or_else_claude_code(turnwatch, home):
    assert "Found no agent" in turnwatch("hooks", "--remove").stdout
    assert not (home / ".claude").exists()
    turnwatch("hooks", "--install")
    assert "PreToolUse" in (home / ".claude/settings.json").read_text()

    append(home / ".gemini/settings.json", "{torn")
    (home / ".copilot").mkdir()
    done = turnwatch("hooks", "--install")
    assert "Found Claude Code, Gemini CLI, Copilot CLI." in done.stdout
    assert (done.returncode, ".gemini" in done.stderr) == (64, True)
    assert "agentStop" in (home / ".copilot/hooks/turnwatch.json").read_text()
    assert not (home / ".codex").exists()
    assert turnwatch("hooks", "--install", "--agent", "clippy").returncode == 64


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_layout_and_links_are_kept(turnwatch, home, newline):
    saved = COMMENTED.replace("\n", newline).encode()
    path = append(home / "dotfiles/gemini.json", saved)
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").symlink_to(path)
    for _ in range(2):
        turnwatch("hooks", "--install", "--agent", "gemini")
    assert path.read_text().count("program.py") == 2
    turnwatch("hooks", "--remove", "--agent", "gemini")
    assert path.read_bytes() == saved


@pytest.mark.parametrize("text", ["{}", '{"a":1}', '{"a": [1,], // b\n}', '{"hooks":{"Stop":[ ]}}'])
def test_any_layout_takes_the_hooks(turnwatch, tmp_path, text):
    path = append(tmp_path / "settings.json", text)
    turnwatch("hooks", "--install", "--settings", path)
    fresh = json.loads(turnwatch("hooks").stdout)
    assert JsonText(path.read_text()).value() == JsonText(text).value() | fresh


def test_codex_trusts_our_hooks_and_keeps_the_places_of_others(turnwatch, home):
    theirs = '# Mine\nmodel = "o3"\n\n[hooks.state."theirs"]\ntrusted_hash = "sha256:0"\n'
    config, path = append(home / ".codex/config.toml", theirs), home / ".codex/hooks.json"
    turnwatch("hooks", "--install", "--agent", "codex")
    settings, later = json.loads(path.read_text()), {"hooks": [{"command": "say hi"}]}
    settings["hooks"]["Stop"].append(later)
    path.write_text(json.dumps(settings))
    done = turnwatch("hooks", "--install", "--agent", "codex", "--url", "http://127.0.0.1:1")
    assert "marked as trusted" in done.stdout
    assert config.read_text().count(f"{path}:stop:") == 1
    turnwatch("hooks", "--remove", "--agent", "codex")
    assert config.read_text() == theirs
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [{"hooks": []}, later]}}

    config.write_text("hooks = { state = {} }\n")
    assert "type /hooks" in turnwatch("hooks", "--install", "--agent", "codex").stdout
    assert config.read_text() == "hooks = { state = {} }\n"


def script_command(python, script):
    return shlex.join([python, "-I", "-S", script, "http://127.0.0.1:1", "a", "Stop"]) + " || true"


BROKEN_COMMANDS = {
    "the hook command": "/srv/bin/python -P -m monitor hook http://127.0.0.1:9747",
    "the old script": script_command(sys.executable, "/srv/o'neil a/monitor/cli/hook.py"),
    "a deleted environment": script_command("/srv/gone/python", program.__file__),
}
REMEDY = "run `turnwatch hooks --install` again"


def install_command(agent, command):
    """Write settings in which each of the agent's events runs this command."""
    hook = {"hooks": [{"command": command}]} if agent.grouped else {"bash": command}
    settings = {"hooks": {event: [hook] for event in agent.events}}
    return append(agent.folder / agent.file, json.dumps(settings))


@pytest.mark.parametrize("action", ["--install", "--remove"])
@pytest.mark.parametrize("command", BROKEN_COMMANDS.values(), ids=BROKEN_COMMANDS)
def test_broken_hooks_and_their_trust_entries_are_replaced(turnwatch, home, command, action):
    paths = {agent.name: install_command(agent, command) for agent in AGENTS.values()}

    def codex_hashes():
        return codex_trust.hashes(paths["codex"], JsonText(paths["codex"].read_text()))

    assert len(old := codex_hashes()) == len(CODEX.events)
    assert codex_trust.trust({}, old)
    assert turnwatch("hooks", action).returncode == 0
    for name, path in paths.items():
        wanted = {
            event: [AGENTS[name].entry(event, "http://127.0.0.1:9747")]
            for event in (AGENTS[name].events if action == "--install" else ())
        }
        assert json.loads(path.read_text()).get("hooks", {}) == wanted
    config = tomllib.loads((home / ".codex/config.toml").read_text())
    trusted = config.get("hooks", {}).get("state", {})
    assert {key: table["trusted_hash"] for key, table in trusted.items()} == codex_hashes()


@pytest.mark.parametrize("command", BROKEN_COMMANDS.values(), ids=BROKEN_COMMANDS)
def test_run_tells_of_broken_hooks_until_they_are_installed_again(turnwatch, home, command):
    install_command(CLAUDE, command)
    install_command(CODEX, script_command(sys.executable, "/srv/theirs/hooks/program.py"))
    append(home / ".gemini/settings.json", "{torn")
    (line,) = [line for line in turnwatch("run", "true").stderr.splitlines() if REMEDY in line]
    assert "the hooks of Claude Code name" in line
    turnwatch("hooks", "--install", "--agent", "claude")
    assert REMEDY not in turnwatch("run", "true").stderr


def test_watch_tells_of_broken_hooks(watch, folder):
    install_command(CODEX, BROKEN_COMMANDS["the old script"])
    sidecar = watch(folder)
    assert sidecar.logged(REMEDY)


@pytest.mark.usefixtures("no_programs")
def test_root_leaves_the_user_owning_their_settings_and_all_that_it_adds(turnwatch, home):
    needs.root()
    theirs = append(home / ".claude/settings.json", "{}")
    for path in (home, theirs.parent):
        os.chown(path, 1234, 1234)
    os.chown(theirs, 1234, 4321)
    before = set(home.rglob("*"))
    for action in ("--install", "--remove"):
        assert turnwatch("hooks", action, "--agent", "claude,codex,gemini,copilot").returncode == 0
        added = set(home.rglob("*")) - before
        assert {home / ".codex/config.toml", home / ".copilot/hooks/turnwatch.json"} <= added
        assert {(path.stat().st_uid, path.stat().st_gid) for path in added} == {(1234, 1234)}
        assert (theirs.stat().st_uid, theirs.stat().st_gid) == (1234, 4321)


def test_a_hook_that_fails_tells_the_user_and_lets_the_agent_go_on():
    command = CLAUDE.entry("Stop", "http://127.0.0.1:1")["hooks"][0]["command"]
    done = subprocess.run(command, shell=True, input="{torn", capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"systemMessage": done.stderr.strip()})
    assert done.stderr.startswith("turnwatch: the hook failed: JSONDecodeError")


def test_a_hook_says_so_if_something_else_answers_at_the_address():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        entry = CLAUDE.entry("Stop", f"http://127.0.0.1:{server.server_port}")
        command = entry["hooks"][0]["command"]
        done = subprocess.run(command, shell=True, input="{}", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    assert f"no answer from http://127.0.0.1:{server.server_port}" in done.stderr


def fired(command):
    payload = json.dumps({"session_id": "s", "tool_input": {"command": "private", "n": [1.5]}})
    done = subprocess.run(command, shell=True, input=payload, capture_output=True, text=True)
    return done.returncode, done.stdout


def test_the_address_and_the_token_are_also_read_under_geminis_prefix(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(5)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("GEMINI_CLI_TURNWATCH_URL", url)
        monkeypatch.setenv("GEMINI_CLI_TURNWATCH_POST_TOKEN", "made-up")
        fired(CLAUDE.entry("Stop", "http://127.0.0.1:1")["hooks"][0]["command"])
        with silent.accept()[0] as asked:
            assert b"authorization: Bearer made-up\r\n" in asked.recv(9999)


def test_a_sidecar_that_hangs_or_a_script_that_is_gone_fails_no_agent():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = CLAUDE.entry("PreToolUse", url)["hooks"][0]["command"]
        assert fired(command) == (0, "")
        with silent.accept()[0] as asked:
            sent = json.loads(asked.recv(9999).partition(b"\r\n\r\n")[2])
    assert sent == {"agent": "claude", "hook_event_name": "PreToolUse", "session_id": "s"}
    assert fired(command.replace("program.py", "gone.py")) == (0, "")


def test_over_https_only_a_trusted_sidecar_is_heard(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"path":"%b"}' % self.path.encode())

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    needs.succeeds("openssl", *request.split(), "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TURNWATCH_URL", f"https://127.0.0.1:{server.server_port}/behind/")
        command = CLAUDE.entry("Stop", "http://127.0.0.1:1")["hooks"][0]["command"]
        untrusted = fired(command)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        trusted = fired(command)
        server.shutdown()
    assert (untrusted, trusted) == ((0, ""), (0, '{"path":"/behind/hook"}\n'))


@pytest.mark.parametrize("status", [401, 403, 404, 405])
def test_a_hook_that_is_turned_away_tells_the_person(monkeypatch, status):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("TURNWATCH_URL", url := f"http://127.0.0.1:{server.server_port}")
        code, printed = fired(CLAUDE.entry("Stop", "http://127.0.0.1:1")["hooks"][0]["command"])
    assert code == 0
    (told,) = json.loads(printed).values()
    assert url in told
    assert "TURNWATCH_URL" in told


def test_installing_again_changes_nothing_in_settings_of_one_line(turnwatch, home):
    own = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}
    settings = append(home / ".claude" / "settings.json", json.dumps(own))
    sizes = []
    for _ in range(3):
        assert turnwatch("hooks", "--install").returncode == 0
        sizes.append(settings.stat().st_size)
    assert len(set(sizes)) == 1
