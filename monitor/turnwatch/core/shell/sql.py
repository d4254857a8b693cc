"""Reads which tables and databases some SQL destroys, and which it creates."""

import re
from collections.abc import Iterator, Sequence

from turnwatch.core.shell.damage import Thing

UNNAMED = Thing("table", "")

_OPTION = re.compile(r"^(?:-[ceq]|--[a-z]+=)")
_NO_CODE = re.compile(r"'[^']*+'|--[^\n]*+|/\*[^*]*+\*/")
# Clients' own commands take a line, and no semicolon.
_END = re.compile(r";|^[ \t]*+(?:[.\\][a-z].*|go[ \t]*)$", re.I | re.M)
_BRACKETS = re.compile(r"\([^()]*+\)")
_NAME = r"[\w.\"`$]++"
_SORT = r"(?P<sort>database|schema|table|keyspace)"
_NAMES = rf"(?P<names>{_NAME}(?: ?, ?{_NAME})*+)"
_NO_WHERE = r"(?!.*\b(?:limit|join)\b)(?:(?!.*\bwhere\b)|(?=.*\bwhere (?:true|1|1 ?= ?1)$))"
# Each is matched at the start of a statement, in lower case and with single spaces.
_DESTROYING = (
    rf"drop {_SORT}\b ?(?:if exists )?{_NAMES}?",
    r"drop owned\b",
    rf"truncate (?:table )?(?:only )?{_NAMES}",
    rf"alter table (?:if exists )?{_NAMES} drop column\b",
    rf"delete from (?:only )?{_NAMES}{_NO_WHERE}",
    rf"update (?:only )?{_NAMES} (?:(?:as )?\w+ )?set\b{_NO_WHERE}",
)
_CREATING = rf"create (?:temp(?:orary)? )?{_SORT} (?!if not exists){_NAMES}"
_MONGO = re.compile(r"\.drop(?:Database)?\(\)|\.(?:deleteMany|remove)\(\s*+(?:\{\s*+\}\s*+)?\)")


def changes(texts: Sequence[str]) -> Iterator[tuple[bool, Thing]]:
    """Yield, in order, each thing that is destroyed (with True) or created (with False)."""
    if any(map(_MONGO.search, texts)):
        yield True, UNNAMED
    pending: list[tuple[bool, Thing]] = []
    code = ";".join(_NO_CODE.sub(" ", _OPTION.sub("", text)) for text in texts)
    for part in _END.split(code.lower()):
        statement = " ".join(_BRACKETS.sub(" ", _BRACKETS.sub(" ", part)).split())
        if statement in ("begin", "begin transaction", "start transaction", "commit"):
            yield from pending
            pending.clear()
        elif statement == "rollback":
            pending.clear()
        for pattern in (*_DESTROYING, _CREATING):
            if found := re.match(pattern, statement):
                sort, names = found.groupdict().get("sort"), found.groupdict().get("names") or ""
                pending += [
                    (pattern != _CREATING, Thing(sort or "table", name.strip(' "`')))
                    for name in names.split(",")
                ]
    yield from pending
