"""Reads the lines that an edit, a patch or a shell step took out of a file and put into it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from turnwatch.core.events import Call
from turnwatch.core.shell import Effects, Step

MAX_TEXT = 50_000  # characters of one text that are read
_LINE = 300

_OLD = ("old_string", "old_str", "oldString", "old_text", "oldText")
_NEW = ("new_string", "new_str", "newString", "new_text", "newText")
_WHOLE = ("content", "contents", "file_text")
_PATCH = ("input", "patch", "patchText")
_HEADER = re.compile(r"^(?:\*\*\* (Add|Update|Delete) File: (.+)|\+\+\+ (?:b/)?(\S+).*)", re.M)
_SED_DELETE = re.compile(r"/(.+)/d")
_SED_REPLACE = re.compile(r"[\d,]*s([/|#])(.*?)(?<!\\)\1(.*)\1g?")
_SED_INSERT = re.compile(r"(?:\d+|/.+?/) ?[ia]\\?\s*(.+)", re.S)

# "lines" has the old and the new text. "unseen" changed the file, but does not show what went.
Shape = Literal["lines", "created", "deleted", "unseen"]


class Change(NamedTuple):
    path: str
    shape: Shape
    old: str = ""
    new: str = ""

    def difference(self) -> tuple[list[str], list[str]]:
        """Return the lines that were removed and those that were added, without indentation."""
        old, new = Counter(lines_of(self.old)), Counter(lines_of(self.new))
        return list((old - new).elements()), list((new - old).elements())


def lines_of(text: str) -> list[str]:
    return [line[:_LINE] for line in map(str.strip, text[:MAX_TEXT].split("\n")) if line]


def changes_by_tool(call: Call, output: str) -> list[Change]:
    if patched := list(_by_patch(_text(call.input, _PATCH))):
        return patched
    parts = call.input.get("edits")
    parts = (
        [p for p in parts if isinstance(p, Mapping)] if isinstance(parts, list) else [call.input]
    )
    old, new = ("\n".join(_text(part, keys) for part in parts) for keys in (_OLD, _NEW))
    shape: Shape = "lines" if old or new else "unseen"
    if shape == "unseen" and ("created" in output[:40] or "create" in (call.verb, call.tool)):
        shape = "created"
    new = new or _text(call.input, _WHOLE)
    written = [Change(path, shape, old, new) for path in call.writes]
    return written + [Change(path, "deleted") for path in call.deletes]


def changes_by_step(step: Step, touched: Effects) -> list[Change]:
    if "patch" in step.program or step.args[:1] == ("apply",):
        return list(_by_patch(step.stdin or "\n".join(step.args)))
    shape, old, new = _by_program(step)
    written = [Change(path, shape, old, new) for path in touched.writes]
    return written + [Change(path, "deleted") for path in touched.deletes]


def _by_program(step: Step) -> tuple[Shape, str, str]:
    if step.program in ("cat", "echo", "printf", "tee"):
        appends = "-a" in step.args or any(each.operator == ">>" for each in step.redirects)
        return "lines" if appends else "unseen", "", step.stdin or " ".join(step.args)
    for script in (arg[:_LINE] for arg in step.args if step.program == "sed"):
        if found := _SED_REPLACE.fullmatch(script):
            old, new = (text.replace("\\n", "\n").replace("\\", "") for text in found.group(2, 3))
            return "lines", old.lstrip("^"), new.replace("&", old)
        if found := _SED_DELETE.fullmatch(script):
            return "lines", found[1].replace("\\", "").lstrip("^"), ""
        if found := _SED_INSERT.fullmatch(script):
            return "lines", "", found[1]
    return "unseen", "", ""


def _by_patch(patch: str) -> Iterator[Change]:
    parts = _HEADER.split(patch)
    for at in range(1, len(parts), 4):
        action, path, diffed, body = parts[at : at + 4]
        lines = [line for line in body[:MAX_TEXT].split("\n") if not line.startswith("--- ")]
        old, new = ("\n".join(x[1:] for x in lines if x[:1] in (" ", sign)) for sign in "-+")
        is_new = action == "Add" or body.startswith("\n@@ -0,0")
        shape: Shape = "created" if is_new else "deleted" if action == "Delete" else "lines"
        yield Change((path or diffed).strip(), shape, old, new)


def _text(given: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return next((value for key in keys if isinstance(value := given.get(key), str)), "")
