"""Finds the text that a call publishes as the body of a pull request, an issue or a comment."""

import re
from itertools import pairwise

from turnwatch.core.events import Call
from turnwatch.core.shell import Script, Step, parse

_CLIENT = re.compile(r"\b(?:gh|glab) +(?:pr|mr|issue) ")
_VERBS = frozenset(("create", "new", "edit", "update", "comment", "note", "review"))
_TEXT_OPTIONS = {"gh": ("--body", "-b"), "glab": ("--description", "-d", "--message", "-m")}
_FILE_OPTIONS = ("--body-file", "-F")
_TOOL_VERB = re.compile(r"create|add|update|edit|write|submit", re.I)
_TOOL_OBJECT = re.compile(r"(?:pull|merge)[_-]?request|issue|comment", re.I)


def is_publishing_tool(name: str) -> bool:
    return bool(_TOOL_OBJECT.search(name) and _TOOL_VERB.search(name))


def published_by(call: Call) -> str:
    """Return the text, or "" if the call publishes none or does not show it."""
    if call.kind == "unknown" and is_publishing_tool(call.tool):
        texts = (call.input.get(key) for key in ("body", "description", "comment"))
        return next((text for text in texts if isinstance(text, str)), "")
    command = call.command or ""
    if not (("gh " in command or "glab " in command) and _CLIENT.search(command)):
        return ""
    script = parse(command)
    return "\n\n".join(filter(None, (_body(step, script) for step in script.steps)))


def _body(step: Step, script: Script) -> str:
    if step.program not in _TEXT_OPTIONS or _VERBS.isdisjoint(step.args[1:2]):
        return ""
    joined = [tuple(word.split("=", 1)) for word in step.args if re.match(r"--[\w-]+=", word)]
    heredocs = [each for each in script.steps if each.program == "cat" and each.stdin]
    for option, value in (*pairwise(step.args), *joined):
        if option in _TEXT_OPTIONS[step.program]:
            quoted = (each.stdin for each in heredocs if each.stdin and each.stdin in value)
            return next(quoted, "") if value.startswith("$") else value
        if option in _FILE_OPTIONS:
            written = (each for each in heredocs if value in (r.target for r in each.redirects))
            return next(written, step).stdin or ""
    return ""
