"""Knows where each agent keeps its hooks, and installs, removes and checks ours there."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import structlog

from turnwatch.core.errors import UsageError
from turnwatch.files.text import read_text
from turnwatch.files.writing import write_whole
from turnwatch.hooks import program
from turnwatch.hooks.json_edits import JsonText

_WORD = r"(?:'[^']*'|\"'\"|[^\s;&|'\"])+"
# These match a whole command, since one that a user has added to is theirs.
_SCRIPT_COMMAND = re.compile(rf"{_WORD} -I -S(?: {_WORD}){{4}} \|\| true")
_MODULE_COMMAND = re.compile(rf"{_WORD} -P -m monitor hook {_WORD}")  # from the first release
# The script has the first of these names now, and had the second in earlier releases.
_SCRIPTS = ("/turnwatch/hooks/program.py", "/cli/hook.py")


@dataclass(frozen=True)
class Agent:
    name: str
    title: str
    variable: str  # If this environment variable is set, it replaces `home`.
    home: str
    file: str
    # This maps each event to its matcher. A tool call should trigger only one hook.
    events: dict[str, str | None]
    timeout: dict[str, int] = field(default_factory=lambda: {"timeout": 10})
    folder_in_home: str = ""
    grouped: bool = True
    trusts_by_position: bool = False

    @property
    def folder(self) -> Path:
        return Path(os.environ.get(self.variable) or self.home, self.folder_in_home).expanduser()

    def is_here(self) -> bool:
        return self.folder.is_dir() or bool(shutil.which(self.name))

    def entry(self, event: str, url: str) -> dict[str, Any]:
        words = [sys.executable, "-I", "-S", program.__file__, url, self.name, event]
        # Without the script Python exits with 2, which an agent takes for a refusal.
        command = f"{shlex.join(words)} || true"
        if not self.grouped:
            return {"type": "command", "bash": command, **self.timeout}
        matcher = {"matcher": self.events[event]} if self.events[event] else {}
        return {**matcher, "hooks": [{"type": "command", "command": command, **self.timeout}]}


CLAUDE = Agent(
    "claude",
    "Claude Code",
    "CLAUDE_CONFIG_DIR",
    "~/.claude",
    "settings.json",
    # A halt that a subagent fetches ends only it, so its parent asks as soon as it is back.
    {"PreToolUse": "*", "PostToolUse": "Agent|Task", "Stop": None},
)
CODEX = Agent(
    "codex",
    "Codex",
    "CODEX_HOME",
    "~/.codex",
    "hooks.json",
    {"PostToolUse": None, "Stop": None},
    trusts_by_position=True,
)
GEMINI = Agent(
    "gemini",
    "Gemini CLI",
    "GEMINI_CLI_HOME",
    "~",
    "settings.json",
    {"AfterTool": "*", "AfterAgent": None},
    timeout={"timeout": 10_000},
    folder_in_home=".gemini",
)
COPILOT = Agent(
    "copilot",
    "Copilot CLI",
    "COPILOT_HOME",
    "~/.copilot",
    "hooks/turnwatch.json",
    {"preToolUse": None, "agentStop": None},
    timeout={"timeoutSec": 10},
    grouped=False,
)
AGENTS = {agent.name: agent for agent in (CLAUDE, CODEX, GEMINI, COPILOT)}


def load(agent: Agent, path: Path | None) -> JsonText:
    text = read_text(path) if path and path.exists() else ""
    empty = "{}\n" if agent.grouped else '{\n  "version": 1\n}\n'
    document = JsonText(text if text.strip() else empty)
    try:
        found = document.value()
    except ValueError as error:
        raise UsageError(f"{path} is not JSON, so it is left as it is: {error}") from None
    table = found.get("hooks", {}) if isinstance(found, dict) else None
    if not isinstance(table, dict) or not all(
        isinstance(table.get(event, []), list) for event in agent.events
    ):
        raise UsageError(f"{path} does not have the shape of {agent.title}'s settings")
    return document


def set_hooks(agent: Agent, document: JsonText, url: str | None) -> None:
    """Replace our hooks in the document, or remove them if there is no `url`."""
    wanted = {event: agent.entry(event, url) for event in agent.events} if url else {}
    ours = list(our_entries(document))
    for event, at, entry in reversed(ours):
        place = ["hooks", event, at]
        inner = _hooks_in(entry)
        if not all(map(_is_ours, inner)):
            for index in reversed(range(len(inner))):
                if _is_ours(inner[index]):
                    document.remove([*place, "hooks", index])
        elif event in wanted:
            document.put(place, wanted.pop(event))
        elif (count := len(document.value()["hooks"][event])) == 1:
            document.remove(place[:-1])
        elif agent.trusts_by_position and at < count - 1:
            document.put(place, {"hooks": []})
        else:
            document.remove(place)
    for event, entry in wanted.items():
        if (table := document.value().get("hooks")) is None:
            document.put(["hooks"], {event: [entry]})
        elif event in table:
            document.put(["hooks", event, len(table[event])], entry)
        else:
            document.put(["hooks", event], [entry])
    if ours and not document.value()["hooks"]:
        document.remove(["hooks"])


def warn_of_broken_hooks() -> None:
    """Log one line if any agent has a hook of ours whose program no longer exists."""
    broken = []
    for agent in AGENTS.values():
        # Unreadable settings, or a user without a home, must not keep a sidecar from starting.
        with suppress(UsageError, OSError, RuntimeError):
            entries = our_entries(load(agent, agent.folder / agent.file))
            if any(_is_broken(hook) for *_, entry in entries for hook in _hooks_in(entry)):
                broken.append(agent)
    if broken:
        structlog.get_logger().warning(
            f"the hooks of {', '.join(agent.title for agent in broken)} name a program that is "
            "gone, so they do nothing: run `turnwatch hooks --install` again"
        )


def our_entries(document: JsonText) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yield the event, position and content of each entry that holds a hook of ours."""
    for event, entries in document.value().get("hooks", {}).items():
        for at, entry in enumerate(entries if isinstance(entries, list) else ()):
            if any(map(_is_ours, _hooks_in(entry))):
                yield event, at, entry


def save(path: Path, text: str) -> None:
    path = path.resolve()  # a link into someone's dotfiles stays a link
    try:
        if path.exists() and b"\r\n" in path.read_bytes():
            text = text.replace("\n", "\r\n")
        added = list(takewhile(lambda each: not each.exists(), (path, *path.parents)))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, [text.encode(errors="backslashreplace")], new_mode=0o644)
        if added and os.geteuid() == 0:  # the agent must be able to change its own settings
            folder = added[-1].parent.stat()
            for each in added:
                os.lchown(each, folder.st_uid, folder.st_gid)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _hooks_in(entry: object) -> list[object]:
    """Return the hooks of an entry. Most agents group them; Copilot CLI's entry is itself one."""
    hooks = entry.get("hooks", [entry]) if isinstance(entry, dict) else None
    return hooks if isinstance(hooks, list) else []


def _is_ours(hook: object) -> bool:
    command = _command(hook)
    return bool(_MODULE_COMMAND.fullmatch(command) or _files_run_by(command))


def _is_broken(hook: object) -> bool:
    command = _command(hook)
    if files := _files_run_by(command):
        python, script = files
        return not (shutil.which(python) and Path(script).is_file())
    return bool(_MODULE_COMMAND.fullmatch(command))


def _command(hook: object) -> str:
    return str(hook.get("command", hook.get("bash"))) if isinstance(hook, dict) else ""


def _files_run_by(command: str) -> tuple[str, str] | None:
    """Return the interpreter and the script that a command runs, if the script is ours."""
    if not _SCRIPT_COMMAND.fullmatch(command):
        return None
    try:
        python, _, _, script, *_ = shlex.split(command)
    except ValueError:  # a backslash before a quote, which we never write
        return None
    return (python, script) if script.endswith(_SCRIPTS) else None
