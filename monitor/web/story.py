"""What a run did, turn by turn. It is read from the transcript on demand, and never stored."""

from collections import deque
from pathlib import Path
from typing import Any

from monitor.core.audit.scope import Surveyor, described
from monitor.core.errors import UnreadableError
from monitor.core.events import Call, Prose, Result, Session
from monitor.core.findings import Closed
from monitor.core.pipeline import Pipeline, id_in_copy
from monitor.core.redact import redact
from monitor.core.run import Run
from monitor.core.text import one_line
from monitor.tail.files import read

MAX_STEPS = 400
_SHOWN_KEYS = ("file_path", "path", "pattern", "query", "command", "description")


def story_of(run: Run, generation: int) -> dict[str, Any]:
    path = Path(run.path)
    try:
        if not (path.is_file() or path.is_dir()):
            raise UnreadableError("it is gone")
        return _read(path, run, generation)
    except (UnreadableError, OSError) as error:
        return {
            "problem": f"The transcript cannot be read: {error}.",
            "timeline": [],
            "scope": None,
        }


def _read(path: Path, wanted: Run, generation: int) -> dict[str, Any]:
    pipeline = Pipeline(wanted.path, wanted.format, generation=generation, audit=False, chain=False)
    steps: deque[dict[str, Any]] = deque(maxlen=MAX_STEPS)
    surveyor, met = Surveyor(), None
    for event in read(path, wanted.format).events:
        found = pipeline.feed(event)
        if met and any(isinstance(each, Closed) and each.run.id == met for each in found):
            break
        run = pipeline.run_of(event.at.agent)
        if isinstance(event, Session):
            surveyor.feed(event)
        elif run and (run.id == met or wanted.id in (run.id, id_in_copy(run.id, wanted.path))):
            met = run.id
            surveyor.feed(event)
            _note(event, run.turns, steps)
    if met is None:
        raise UnreadableError("it no longer holds this run")
    return {"problem": None, "timeline": list(steps), "scope": surveyor.finish()}


def _note(event: object, turn: int, steps: deque[dict[str, Any]]) -> None:
    match event:
        case Prose(reasoning=False) if event.text.strip():
            steps.append({"turn": turn, "said": one_line(redact(event.text[:2000]), 300)})
        case Call():
            call = {"id": event.id, "tool": one_line(event.tool, 40), "text": _subject(event)}
            steps.append({"turn": turn, "line": event.at.line, "status": "unanswered"} | call)
        case Result():
            if step := next((s for s in reversed(steps) if s.get("id") == event.call), None):
                step |= {"status": event.status, "exit_code": event.exit_code}


def _subject(call: Call) -> str:
    if call.command is not None:
        return described(call)
    given = (call.input.get(key) for key in _SHOWN_KEYS)
    names = [*call.writes, *call.deletes, *call.urls] or [v for v in given if isinstance(v, str)][
        :1
    ]
    return one_line(redact(" ".join([call.verb, *names])[:2000]), 300)
