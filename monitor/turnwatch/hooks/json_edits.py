"""Changes single values in a JSON file, and keeps its layout and comments."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Place = Sequence[str | int]

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENTS = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMAS = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_BETWEEN = re.compile(r"[\s,:]*")
_scan = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    key: str | int
    start: int
    value: int  # This is where the value starts.
    end: int


class JsonText:
    def __init__(self, text: str) -> None:
        self.text = text

    def value(self) -> Any:
        return json.loads(_blanked(_LAST_COMMAS, self._bare))

    def put(self, place: Place, value: object) -> None:
        """Replace a member of an object or an array, or add it as the last."""
        *outer, key = place
        members, closing = self._members(outer)
        first = re.match(r'\s*\{\s*?\n([ \t]+)"', self._bare)
        indent = first[1] if first else "  "
        line = "\n" + indent * len(place)
        text = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", line)
        if old := {member.key: member for member in members}.get(key):
            self._splice(old.value, old.end, text)
            return
        name = f"{json.dumps(key)}: " if isinstance(key, str) else ""
        end = len(self.text[:closing].rstrip())
        self._splice(end, closing, f"{line}{name}{text}\n{indent * len(outer)}")
        if members and "," not in self._bare[members[-1].end : end]:
            self._splice(members[-1].end, members[-1].end, ",")

    def remove(self, place: Place) -> None:
        members, closing = self._members(place[:-1])
        at = {member.key: at for at, member in enumerate(members)}[place[-1]]
        gone, bare = members[at], self._bare
        after = members[at + 1].start if at + 1 < len(members) else closing
        if (comma := bare.find(",", gone.end, after)) >= 0:
            self._splice(comma, comma + 1, "")
        start = len(self.text[: gone.start].rstrip())
        ends_comment = bare[start - 1] != self.text[start - 1]
        self._splice(gone.start if ends_comment else start, gone.end, "")
        if comma < 0 and at:
            comma = bare.index(",", members[at - 1].end)
            self._splice(comma, comma + 1, "")

    @property
    def _bare(self) -> str:
        return _blanked(_COMMENTS, self.text)

    def _members(self, place: Place) -> tuple[list[_Member], int]:
        """Return the members of an object or an array, and the position at which it closes."""
        text = _blanked(_LAST_COMMAS, self._bare)
        members, closing = _members_at(text, _skip(text, 0))
        for key in place:
            members, closing = _members_at(text, {m.key: m.value for m in members}[key])
        return members, closing

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)


def _skip(text: str, at: int) -> int:
    return found.end() if (found := _BETWEEN.match(text, at)) else at


def _members_at(text: str, opening: int) -> tuple[list[_Member], int]:
    members: list[_Member] = []
    at = _skip(text, opening + 1)
    while text[at] not in "]}":
        key, after = _scan(text, at) if text[opening] == "{" else (len(members), at)
        value = _skip(text, after)
        members.append(_Member(key, at, value, _scan(text, value)[1]))
        at = _skip(text, members[-1].end)
    return members, at
