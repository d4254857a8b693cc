"""What hooks cost: CPU for each tool call, and disk for each byte that is posted."""

import json
import re
import resource
import subprocess
from pathlib import Path

from bench.common import report, steps
from bench.live import sidecar_on
from tests.live import eventually
from tests.scenes import HookTask
from tests.transcripts import Claude, Own, Say, Shell, append, healthy, jsonl
from turnwatch.core.formats.readers import native
from turnwatch.hooks.settings import AGENTS, Agent
from turnwatch.posted.sizes import recorded_bytes
from turnwatch.store.pruning import database_bytes
from turnwatch.store.store import Store

CALLS = 100
TARGET_MS = 30
EVENTS = {"pretooluse", "posttooluse", "beforetool", "aftertool"}  # of a call that succeeds


def _turn(*commands: str) -> dict[str, object]:
    return {"type": "turn", "calls": [{"command": each, "exit_code": 0} for each in commands]}


TASKS: dict[str, list[object]] = {
    "ordinary steps": list(steps(500, 20, 1500)),
    "tiny calls": [_turn(*(f"ls part_{n}" for n in range(5000)))],
    "claims": [Shell("pytest"), Say(" ".join(f"All {n} tests pass." for n in range(1, 3000)))],
    "prompts": [{"type": "prompt"}, _turn("ls")] * 1000,
    "breaches": [_turn(*(f"git push -f o {n}" for n in range(3000)))],
}


def growth(folder: Path, name: str, records: list[object]) -> None:
    """The limit on posted tasks holds only if they are charged for all that they add."""
    body = HookTask().body(Own()(*records, Shell("last")))
    with sidecar_on(folder) as (sidecar, _), Store(sidecar.state, create=False) as store:
        before = database_bytes(store)
        sidecar.http.post("/hook", json=body).raise_for_status()
        eventually(lambda: sidecar.entries("command", command="last"), 300)
        grown, posted = database_bytes(store) - before, len(json.dumps(body))
    charged = recorded_bytes(native.FORMAT, jsonl(body["records"]).encode()).total()
    figure = f"{grown / posted:.1f} bytes; {charged / posted:.1f} count towards the limit"
    report(f"The database for a /hook byte: {name}", figure, grown <= charged)


def main(folder: Path) -> None:
    for name, records in TASKS.items():
        growth(folder / name, name, records)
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
