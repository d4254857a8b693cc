"""Whether a person is at the keyboard, and whether the process is shared, for each run."""

import pytest

from tests.formats.writers import codex, copilot, gemini
from tests.transcripts import Say, Shell, append, jsonl, objects
from turnwatch.core.events import Prompt, Session, Turn
from turnwatch.transcripts.files import read

STEPS = [Shell("make"), Say("It builds.")]
UNKNOWN, UNATTENDED, ON_THE_DAEMON = (None, None), (False, False), (True, True)

ASSISTANT = "You are the GitHub Copilot CLI, a terminal assistant built by GitHub."
HEADLESS = f"{ASSISTANT} You are running in non-interactive mode."
ATTENDED = f"{ASSISTANT} You are an interactive tool."


@pytest.fixture
def modes(folder):
    """(interactive, shared) of each root run. They must hold from its first turn to the next prompt."""

    def of(records):
        runs, now = [], UNKNOWN
        for event in read(append(folder / "a.jsonl", jsonl(records))).events:
            match event:
                case Prompt():
                    runs.append(set())
                case Session() if not event.at.agent:
                    told = zip((event.interactive, event.shared), now, strict=True)
                    now = tuple(old if new is None else new for new, old in told)
            if runs and (runs[-1] or isinstance(event, Turn)):
                runs[-1].add(now)
        return [mode for (mode,) in runs]

    return of


def rollout(source, *triggers):
    records = objects(codex(STEPS))[:1]
    records[0]["payload"]["source"] = source
    for trigger in triggers:
        task = objects(codex(STEPS))[1:]
        if trigger:
            task[0]["payload"]["turn_attribution"] = {"turn_trigger": trigger}
        records += task
    return records


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (rollout("exec", "exec", "user", "exec"), [UNATTENDED, ON_THE_DAEMON, UNATTENDED]),
        (rollout("vscode", "user", "exec"), [ON_THE_DAEMON, UNATTENDED]),
        (rollout("exec", "user", "novel"), [ON_THE_DAEMON, ON_THE_DAEMON]),
        (rollout("vscode", None), [ON_THE_DAEMON]),
        (rollout("exec", None), [(False, None)]),
    ],
    ids=["resumed by a person", "resumed by exec", "unknown trigger", "old client", "old exec"],
)
def test_each_codex_task_says_who_started_it(modes, records, expected):
    assert modes(records) == expected


def events(*instructions, **fields):
    records = objects(copilot(STEPS))[:1]
    for text in instructions:
        prompt, *work = objects(copilot(STEPS))[1:]
        system = {"type": "system.message", "data": {"role": "system", "content": text}}
        records += [prompt, prompt | system | fields, *work]
    return records


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (events(HEADLESS, ATTENDED, HEADLESS), [False, True, False]),
        (events(f"{ASSISTANT} You are an interactive CLI tool."), [True]),
        (events(f"{ATTENDED}\n\n# The project's own rules\n{HEADLESS}"), [True]),
        (events(f"{ASSISTANT}\n\n{HEADLESS}"), [None]),
        (events(ATTENDED, "Be brief."), [True, True]),
        (events(HEADLESS, agentId="helper"), [None]),
    ],
    ids=["resumed", "older wording", "quoted", "only quoted", "silent", "a subagent's"],
)
def test_copilots_system_message_opens_with_its_mode(modes, records, expected):
    assert [interactive for interactive, _ in modes(records)] == expected


def test_a_gemini_chat_does_not_say(modes):
    assert modes(objects(gemini(STEPS))) == [UNKNOWN]
