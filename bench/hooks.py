"""The CPU that hooks cost for each tool call: the shell, the command and the sidecar's answer."""

import json
import re
import resource
import shlex
import subprocess
import sys
from pathlib import Path

from bench.common import report
from bench.live import sidecar_on
from monitor.cli.hook_settings import AGENTS, Agent
from tests.transcripts import Claude, append, healthy

CALLS = 100
TARGET_MS = 30
EVENTS = {"pretooluse", "posttooluse", "beforetool", "aftertool"}  # of a call that succeeds


def main(folder: Path) -> None:
    with sidecar_on(folder) as (sidecar, process):
        writer = Claude()
        append(folder / "transcripts" / "a.jsonl", writer(*healthy(20)))
        sidecar.has_read(20)

        def milliseconds(commands: dict[str, str]) -> float:
            before = _children_seconds() + sum(process.cpu_times()[:2])
            for event, command in list(commands.items()) * CALLS:
                payload = {"session_id": writer.session, "hook_event_name": event}
                # With no `preexec_fn`, which would charge the hook for a fork of this process.
                subprocess.run(
                    ["/bin/bash", "-c", command],
                    input=json.dumps(payload | {"tool_response": "parcel\n" * 3000}).encode(),
                    env={},
                    check=True,
                )
            return (_children_seconds() + sum(process.cpu_times()[:2]) - before) / CALLS * 1000

        for agent in AGENTS.values():
            spent = milliseconds(_commands(agent, sidecar.url))
            report(f"Hooks for a tool call, {agent.title}", f"{spent:.1f} ms", spent < TARGET_MS)
        old = shlex.join([sys.executable, "-P", "-m", "monitor", "hook", sidecar.url])
        spent = milliseconds({"PreToolUse": old, "PostToolUse": old})
        report("Hooks for a tool call, with earlier settings", f"{spent:.1f} ms")


def _commands(agent: Agent, url: str) -> dict[str, str]:
    """Those that a shell command sets off."""
    found = {}
    for event, matcher in agent.events.items():
        if event.lower() in EVENTS and (matcher in (None, "*") or re.fullmatch(matcher, "Bash")):
            entry = agent.entry(event, url)
            found[event] = entry["hooks"][0]["command"] if agent.grouped else entry["bash"]
    return found


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
