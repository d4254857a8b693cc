import os
import pty
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests import needs
from tests.live import ENFORCE, TURNWATCH, entries, eventually, policy_file
from tests.transcripts import Claude, Own, append, healthy, looping

# Copies the file of its first argument, line by line, to its second or to its output; then lingers.
PLAYER = """
import sys, time
out = open(sys.argv[2], "a") if sys.argv[2:] else sys.stdout
for line in open(sys.argv[1]):
    out.write(line); out.flush(); time.sleep(0.02)
time.sleep(60)
"""


def python(code, *arguments):
    return ["--", sys.executable, "-c", code, *map(str, arguments)]


@pytest.fixture
def start(state):
    started = []

    def launch(*arguments, **options):
        command = [*TURNWATCH, "run", "--state", *map(str, (state, *arguments))]
        started.append(subprocess.Popen(command, **{"stdout": subprocess.PIPE} | options))
        return started[-1]

    yield launch
    for process in started:
        process.terminate()
        process.communicate()


def test_input_output_and_status_pass_through(turnwatch):
    code = "import sys; print(input().upper()); print('oops', file=sys.stderr); sys.exit(7)"
    done = turnwatch("run", *python(code), input="hello\n")
    assert (done.returncode, done.stdout) == (7, "HELLO\n")
    assert "oops" in done.stderr
    assert "no turn of the agent was seen" in done.stderr


def test_a_missing_program_is_127(turnwatch):
    done = turnwatch("run", "--", "no-such-agent")
    assert done.returncode == 127
    assert "cannot run no-such-agent" in done.stderr


def test_our_secrets_are_taken_out_of_its_environment(turnwatch):
    secrets = {"TURNWATCH_WEBHOOK_SECRET": "s3cret", "TURNWATCH_TOKEN": "s3cret", "ITS_KEY": "own"}
    done = turnwatch("run", "--", "env", env=os.environ | secrets)
    assert "ITS_KEY=own" in done.stdout
    assert "s3cret" not in done.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signals_are_passed_on(start, number):
    code = f"import signal, sys, time; signal.signal({number}, lambda *_: sys.exit(9))"
    process = start(*python(f"{code}; print(flush=True); time.sleep(60)"), start_new_session=True)
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait(30) == 9


def test_it_keeps_the_terminal_and_hears_ctrl_c_once(start):
    code = (
        "import os, signal, time; heard = []; signal.signal(2, lambda *_: heard.append(1))\n"
        "print('tty', os.isatty(0), os.isatty(1), flush=True)\n"
        "while not heard: time.sleep(0.01)\n"
        "time.sleep(0.5); raise SystemExit(len(heard))"
    )
    ours, theirs = pty.openpty()
    process = start(*python(code), stdout=None, preexec_fn=lambda: os.login_tty(theirs))
    with open(ours, "r+b", buffering=0) as terminal:
        assert b"tty True True" in next(line for line in terminal if b"tty " in line)
        terminal.write(b"\x03")
        assert process.wait(30) == 1
    os.close(theirs)


def test_a_looping_agent_is_stopped_by_its_output_or_its_transcript(turnwatch, tmp_path):
    script = append(tmp_path / "script", Claude(session="abc")(*looping(40)))
    options = ("run", "--policy", policy_file(tmp_path), *ENFORCE)
    printed = turnwatch(*options, *python(PLAYER, script))
    assert printed.returncode == 143
    assert script.read_text().startswith(printed.stdout)
    assert "stopped the agent: its score" in printed.stderr
    assert "to resume: claude --resume abc" in printed.stderr

    script.write_text(Own()(*looping(40)))
    path = tmp_path / "a.jsonl"
    assert (
        turnwatch(*options, "--transcript", path, *python(PLAYER, script, path)).returncode == 143
    )


def test_it_finds_its_own_childs_transcript_and_no_other(start, agent, home, tmp_path, state):
    projects = home / ".claude" / "projects"
    neighbour = agent(projects / "neighbour.jsonl")
    script = append(tmp_path / "script", Claude()(*healthy(30), *looping(30)))
    options = ("--policy", policy_file(tmp_path), *ENFORCE)
    process = start(*options, *python(PLAYER, script, projects / "ours.jsonl"))
    writer = Claude()
    eventually(lambda: neighbour.write(writer(*looping(1))) or process.poll() is not None)
    assert process.returncode == 143
    assert neighbour.alive
    assert {entry["path"] for entry in entries(state, "command")} == {str(projects / "ours.jsonl")}


@pytest.mark.parametrize(
    ("cap", "rule"),
    [
        ("--max-turns=5", "max_turns"),
        ("--max-tokens=4000", "max_tokens"),
        ("--max-time=1s", "max_time"),
    ],
)
def test_a_hard_cap_needs_no_calibration(turnwatch, tmp_path, state, receiver, cap, rule):
    script = append(tmp_path / "script", Own()(*healthy(30)))
    options = ("--state", state, "--webhook", receiver.url, "--enforce", cap)
    done = turnwatch("run", *options, *python(PLAYER, script))
    assert done.returncode == 143
    assert cap.partition("=")[0] in done.stderr
    assert "to resume:" in done.stderr
    assert [body["data"]["rule"] for body in receiver.bodies] == [rule]
    assert entries(state, "stop", result="stopped", by=rule)


def test_a_stop_reaches_a_daemon_that_left_the_tree(turnwatch, tmp_path):
    code = (
        "import os, time\n"
        "if not os.fork():\n"
        "    os.setsid()\n"
        "    if os.fork(): os._exit(0)\n"
        "    print(os.getpid(), flush=True)\n"
        "time.sleep(60)"
    )
    done = turnwatch("run", "--enforce", "--max-time", "2", *python(code))
    pid = int(done.stdout)
    assert done.returncode == 143
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_the_agent_outlives_the_monitor_and_never_blocks_on_it(start, tmp_path):
    code = (
        "import os, sys, time; parent = os.getppid(); print(flush=True)\n"
        "while os.getppid() == parent: time.sleep(0.01)\n"
        "print('x' * 10**6, flush=True); open(sys.argv[1], 'w')"
    )
    process = start(*python(code, tmp_path / "done"), env=os.environ | {"TMPDIR": str(tmp_path)})
    process.stdout.readline()
    process.kill()
    assert process.stdout.read() == b"x" * 10**6 + b"\n"
    eventually((tmp_path / "done").exists)
    assert not list(tmp_path.glob("turnwatch-*"))


def test_it_gets_sigpipe_when_its_reader_has_gone(state):
    run = shlex.join([*TURNWATCH, "run", "--state", str(state), "--enforce", "--max-time=20", "--"])
    script = f"set -o pipefail; {run} sh -c 'while echo y; do sleep 0.01; done' | head -1"
    done = subprocess.run(["bash", "-c", script], capture_output=True)
    assert (done.returncode, done.stdout) == (128 + signal.SIGPIPE, b"y\n")


def test_it_does_not_wait_for_a_daemon_that_holds_the_output(start):
    process = start("--", "sh", "-c", "exec 3<&0; cat <&3 & echo early", stdin=subprocess.PIPE)
    assert process.wait(30) == 0
    assert process.communicate(b"late\n")[0] == b"early\nlate\n"


@pytest.fixture
def cramped(tmp_path, state):
    """Runs turnwatch with a temporary folder of 2 MB."""
    small = tmp_path / "small"
    small.mkdir()
    mount = f'mount -t tmpfs -o size=2m tmpfs {small} && TMPDIR={small} exec "$@"'
    inside = [needs.program("unshare"), "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*inside, "true"]).returncode:
        needs.unmet("cannot mount a tmpfs in a mount namespace")
    run = [*inside, *TURNWATCH, "run", "--state", str(state)]
    return lambda *arguments: subprocess.run([*run, *arguments], capture_output=True, text=True)


def test_output_that_does_not_fit_arrives_whole_and_turnwatch_says_it_is_blind(cramped):
    code = (
        "import os; print('x' * 10**7, flush=True)\n"
        "with open(os.environ['TMPDIR'] + '/own', 'w') as own: own.write('x' * 10**6)"
    )
    done = cramped(*python(code))
    assert (done.returncode, len(done.stdout)) == (0, 10**7 + 1)
    assert "blind" in done.stderr


@pytest.mark.parametrize("options", [[], ["--transcript", "-"]], ids=["found", "named"])
def test_the_space_of_what_was_read_is_given_back(cramped, tmp_path, state, options):
    lines = Own()(*healthy(100)).splitlines()
    script = append(tmp_path / "script", "".join(f"{line}{' ' * 40_000}\n" for line in lines))
    assert script.stat().st_size > 3 * 2**20
    code = (
        "import os, shutil, sys, time\n"
        "for line in open(sys.argv[1]):\n"
        "    print(line, end='', flush=True)\n"
        "    for _ in range(50):\n"
        "        if shutil.disk_usage(os.environ['TMPDIR']).used > 400_000: time.sleep(0.02)"
    )
    done = cramped(*options, "--enforce", "--max-time=40", *python(code, script))
    assert (done.returncode, done.stdout == script.read_text()) == (0, True)
    assert "blind" not in done.stderr
    assert len(entries(state, "command")) == Own()(*healthy(100)).count('"command"')
    assert not entries(state, "tamper")


@pytest.mark.parametrize("screen", [False, True])
def test_logs_wait_while_the_terminal_is_a_screen(start, state, tmp_path, screen):
    script, path = append(tmp_path / "script", Own()(*healthy(3))), tmp_path / "a.jsonl"
    code = f"import os, shutil, sys, tty; {screen} and tty.setcbreak(0); print('open')"
    code += "; shutil.copy(*sys.argv[1:]); os.read(0, 1); print('closed')"
    ours, theirs = pty.openpty()
    dry_run = append(tmp_path / "p.toml", "version = 1\n[caps]\nturns = 1\n")
    arguments = ("--policy", dry_run, "--transcript", path, *python(code, script, path))
    process = start(*arguments, stdout=None, preexec_fn=lambda: os.login_tty(theirs))
    with open(ours, "r+b", buffering=0) as terminal:
        if screen:
            assert any(b"open" in line for line in terminal)
            eventually(lambda: entries(state, "decision"))
            terminal.write(b"\n")
        first = next(line for line in terminal if b"closed" in line or b"max_turns" in line)
        assert (b"closed" in first) == screen
        if screen:
            assert any(b"max_turns" in line for line in terminal)
        terminal.write(b"\n")
        assert process.wait(30) == 0
    os.close(theirs)


def test_it_works_beside_a_running_watch(watch, turnwatch, folder, tmp_path, state):
    sidecar, path = watch(folder), folder / "a.jsonl"
    script = append(tmp_path / "script", Claude()(*looping(5)))
    done = turnwatch("run", "--state", state, "--transcript", path, "--", "cp", script, path)
    assert done.returncode == 0, done.stderr
    sidecar.has_read(5)
    assert len(sidecar.entries("command")) == 5
    assert turnwatch("ledger", "verify", "--state", state).returncode == 0


@pytest.mark.parametrize("own_process", [False, True])
def test_a_batch_runner_is_never_signalled_but_a_tasks_own_process_is(
    turnwatch, folder, tmp_path, state, own_process
):
    done = Own()
    first = append(tmp_path / "first", done(*healthy(3)) + done.end())
    second = append(tmp_path / "second", Own()(*looping(20)))
    task = f"exec 3>> {folder}/b.jsonl; cat {second} >&3; sleep 2"
    script = f"cp {first} {folder}/a.jsonl; sleep 0.5; {f'({task}; true)' if own_process else task}; exit 7"
    options = (
        "--state",
        state,
        "--policy",
        policy_file(tmp_path),
        *ENFORCE,
        "--transcript",
        folder,
    )
    assert turnwatch("run", *options, "--", "sh", "-c", script).returncode == 7
    (stop,) = entries(state, "stop")
    assert stop["result"] == ("stopped" if own_process else "withheld")
