"""One real agent with its model, its HOME and its project, and turnwatch beside it."""

import contextlib
import json
import os
import pty
import re
import subprocess
import termios
import threading

import psutil
import pytest
import tomli_w

from tests import needs
from tests.agents.drivers import DRIVERS
from tests.agents.model import Model
from tests.live import TURNWATCH, entries, eventually

PATIENCE = 120  # seconds; an agent starts slowly on a busy machine
every_agent = pytest.mark.parametrize("rig", DRIVERS, indirect=True)

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\))")
# A terminal's answers to "where is the cursor?" and "what are you?", which programs wait for.
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


class Program:
    """A command in a session of its own, with a terminal or without."""

    def __init__(self, command, terminal, **options):
        self._printed = b""
        if terminal:
            self._ours, theirs = pty.openpty()
            termios.tcsetwinsize(theirs, (40, 120))
            command = [needs.program("setsid"), "--ctty", *command]
            options |= {"stdin": theirs}
        else:
            self._ours, theirs = os.pipe()
            options |= {"start_new_session": True}
        self.process = subprocess.Popen(command, stdout=theirs, stderr=theirs, **options)
        os.close(theirs)
        threading.Thread(target=self._read, args=(terminal,), daemon=True).start()

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def output(self):
        return _ESCAPES.sub("", self._printed.decode(errors="replace"))

    def wait(self):
        return self.process.wait(PATIENCE)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def _read(self, terminal):
        with contextlib.suppress(OSError):  # a terminal ends with an error
            while chunk := os.read(self._ours, 65536):
                self._printed += chunk
                for question, answer in _ANSWERS.items():
                    if terminal and question in chunk:
                        os.write(self._ours, answer)
        os.close(self._ours)


class Rig:
    def __init__(self, driver, network, home, state, watch):
        self.driver, self.home, self.state = driver, home, state
        self._program = needs.agent(driver.name)
        self._network, self._watch = network, watch
        self._started = []
        self.project = home / "depot"
        self.project.mkdir()
        (home / "tmp").mkdir()
        self.model = Model(driver)
        self.script = self.model.script
        self.environment = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": f"{needs.AGENTS / 'bin'}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
        } | driver.environment(home, self.model.url)
        for name, settings in driver.settings(self.project, self.model.url).items():
            encode = tomli_w.dumps if name.endswith(".toml") else json.dumps
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(encode(settings))

    def watch(self, *options):
        """`turnwatch watch`, on the usual folders of this HOME."""
        variables = (f"{name}={value}" for name, value in self.environment.items())
        return self._watch(*options, prefix=["env", "-i", *variables])

    def start(
        self, *arguments, terminal=False, run=None, stdin=subprocess.DEVNULL, tee=None, through=()
    ):
        """The agent with these arguments; under `turnwatch run` if `run` lists its options.

        `tee` is a file to save what it prints in, and `through` a command that starts it.
        """
        wrapper = [] if run is None else [*TURNWATCH, "run", "--state", self.state, *run, "--"]
        command = list(map(str, [*wrapper, *through, self._program, *arguments]))
        if tee:
            command = ["bash", "-o", "pipefail", "-c", '"$@" | tee "$0"', str(tee), *command]
        options = {"stdin": stdin, "cwd": self.project, "env": self.environment}
        self._started.append(Program(command, terminal, **options))
        return self._started[-1]

    def shell(self, line):
        """Starts a command line as if it were typed in the project's folder."""
        self._started.append(
            Program(["bash", "-c", line], True, cwd=self.project, env=self.environment)
        )
        return self._started[-1]

    def headless(self, script, *more, **options):
        return self.start(*self.driver.headless(script.prompt), *more, **options)

    def resume(self, session, script, *more, **options):
        return self.start(*self.driver.resume(session, script.prompt), *more, **options)

    def interactive(self, script, **options):
        return self.start(*self.driver.interactive(script.prompt), terminal=True, **options)

    def entries(self, kind, **fields):
        return entries(self.state, kind, **fields)

    def runs(self):
        command = [*TURNWATCH, "status", "--json", "--state", self.state]
        done = subprocess.run(command, capture_output=True, check=True, env=self.environment)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def processes(self, *words):
        """The test's live processes, but for turnwatch, with all these among their arguments."""
        found = []
        for process in self._network.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                arguments = process.cmdline()
                if arguments[: len(TURNWATCH)] != TURNWATCH and set(words) <= set(arguments):
                    found.append(process)
        return found

    def until(self, condition):
        return eventually(condition, PATIENCE)

    def close(self):
        for program in self._started:
            program.process.kill()
            program.wait()
            if program.process.stdin:
                program.process.stdin.close()
            print(program.process.args, program.output[-3000:], sep="\n")  # shown on a failure
        self.model.close()
