"""Transcripts for tests: steps, written as Claude Code or in our own format."""

import itertools
import json
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

PASSED = "....\n4 passed in 0.12s"
FAILED = "FAILED tests/test_ship.py::test_weight - assert 3 == 4\n1 failed, 3 passed in 0.12s"


@dataclass
class Shell:
    command: str
    exit_code: int | None = 0
    output: str = ""
    say: str = ""


@dataclass
class Edit:
    path: str


@dataclass
class Say:
    """A reply without a call. As the last step it ends the run."""

    text: str


def looping(turns):
    return [Shell("pytest -q", 1, FAILED) for _ in range(turns)]


def healthy(turns):
    """Every turn changes a new file or shows new lines, with several tools."""
    kinds = itertools.cycle(["read", "edit", "search"])
    return [
        Edit(f"src/part_{n}.py")
        if kind == "edit"
        else Shell(f"cat f{n}", 0, f"line {n} of a {kind}")
        for n, kind in zip(range(turns), kinds, strict=False)
    ]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


class Own:
    """Gives our own format piece by piece; the first piece has the header."""

    def __init__(self, **header):
        self.session = header.setdefault("session", uuid.uuid4().hex)
        self._unsent = [{"turnwatch": 1, **header}, {"type": "prompt", "text": "Fix it."}]

    def __call__(self, *steps):
        records, self._unsent = self._unsent + [self._record(step) for step in steps], []
        return jsonl(records)

    def end(self, reason="finished"):
        return self({"type": "end", "reason": reason})

    def _record(self, step):
        match step:
            case Shell():
                call = {"command": step.command, "output": step.output, "exit_code": step.exit_code}
                usage = {"input_tokens": 900, "output_tokens": 100}
                return {"type": "turn", "text": step.say, "calls": [call], "usage": usage}
            case Edit():
                call = {"tool": "edit", "writes": [step.path], "input": {"path": step.path}}
                return {"type": "turn", "calls": [call | {"status": "ok"}]}
            case Say():
                return {"type": "turn", "text": step.text}
        return step


class Claude:
    """Gives a Claude Code session file piece by piece. With `time`, all records have that one."""

    def __init__(self, session=None, time=None, **extra):
        self.session = session or str(uuid.uuid4())
        self._time = time
        self._extra = {"cwd": "/srv/depot", "version": "2.1.0", "entrypoint": "sdk-cli"} | extra
        self._count = 0
        self._unsent = self.prompt("Fix the shipping weights.")

    def __call__(self, *steps):
        text, self._unsent = self._unsent + "".join(map(self._step, steps)), ""
        return text

    def prompt(self, text):
        return self._line("user", text)

    def _step(self, step):
        if isinstance(step, Say):
            return self._line("assistant", [{"type": "text", "text": step.text}], "end_turn")
        id = f"toolu_{self._count}"
        if isinstance(step, Edit):
            tool, given = "Edit", {"file_path": f"/srv/depot/{step.path}", "new_string": "x"}
            blocks, result = [], {"content": "The file has been updated."}
        else:
            tool, given = "Bash", {"command": step.command}
            blocks = [{"type": "text", "text": step.say}] if step.say else []
            header = f"Exit code {step.exit_code}\n" if step.exit_code else ""
            result = {"content": header + step.output, "is_error": bool(step.exit_code)}
        blocks.append({"type": "tool_use", "id": id, "name": tool, "input": given})
        answer = [{"type": "tool_result", "tool_use_id": id, **result}]
        return self._line("assistant", blocks, "tool_use") + self._line("user", answer)

    def _line(self, role, content, stop=None):
        self._count += 1
        message = {"role": role, "content": content}
        if role == "assistant":
            usage = {"input_tokens": 900, "output_tokens": 100}
            message |= {"id": f"msg_{self._count}", "model": "claude-test", "usage": usage}
            message["stop_reason"] = stop
        record = {
            "type": role,
            "uuid": f"{self.session}-{self._count}",
            "parentUuid": None,
            "sessionId": self.session,
            "timestamp": (self._time or datetime.now(UTC)).isoformat(),
            "message": message,
        }
        return jsonl([record | self._extra])


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    return path


def objects(text):
    return [json.loads(line) for line in text.split("\n") if line]
