import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from monitor.cli.options import new_app
from monitor.client import DEFAULT_URL
from monitor.core.errors import UsageError
from monitor.files.drafts import write_whole
from monitor.files.text import read_text

app = new_app()

EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop")
TIMEOUT_SECONDS = 10
_OURS = re.compile(r" -P -m monitor hook \S+$")


@app.command()
def hooks(
    install: Annotated[bool, typer.Option("--install", help="Write it to the settings.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take our hooks out again.")] = False,
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: Claude Code's user settings.")
    ] = None,
    url: Annotated[str, typer.Option(help="Where `turnwatch watch` listens.")] = DEFAULT_URL,
) -> None:
    """Print or install the Claude Code hooks. All other settings and hooks are kept."""
    if not re.fullmatch(r"https?://[\w.:\[\]/-]+", url):
        raise UsageError(f"--url takes an address such as {DEFAULT_URL}, not {url!r}")
    command = None if remove else shlex.join([sys.executable, "-P", "-m", "monitor", "hook", url])
    if not (install or remove):
        print(json.dumps(_merged(_load(settings) if settings else {}, command), indent=2))
        return
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")
    path = (settings or folder / "settings.json").expanduser().resolve()
    _save(path, json.dumps(_merged(_load(path), command), indent=2, ensure_ascii=False) + "\n")
    print(f"The hooks are {'removed from' if remove else 'installed in'} {path}.")


def _load(path: Path) -> dict[str, Any]:
    text = read_text(path) if path.exists() else ""
    try:
        found = json.loads(text) if text.strip() else {}
    except ValueError as error:
        raise UsageError(f"{path} is not JSON, so it is left as it is: {error}") from None
    table = found.get("hooks", {}) if isinstance(found, dict) else None
    if not isinstance(table, dict) or not all(isinstance(table.get(e, []), list) for e in EVENTS):
        raise UsageError(f"{path} does not have the shape of Claude Code's settings")
    return dict(found)


def _merged(settings: dict[str, Any], command: str | None) -> dict[str, Any]:
    table = settings.setdefault("hooks", {})
    for event in EVENTS:
        groups = [rest for group in table.get(event, []) if (rest := _without_ours(group))]
        if command:
            hook = {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}
            groups.append(({} if event == "Stop" else {"matcher": "*"}) | {"hooks": [hook]})
        table[event] = groups
        if not groups:
            del table[event]
    return settings if table else {key: settings[key] for key in settings if key != "hooks"}


def _without_ours(group: Any) -> Any:
    if not isinstance(group, dict) or not isinstance(listed := group.get("hooks"), list):
        return group
    kept = [h for h in listed if not (isinstance(h, dict) and _OURS.search(str(h.get("command"))))]
    return group | {"hooks": kept} if kept or not listed else None


def _save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, [text.encode(errors="backslashreplace")], new_mode=0o644)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
