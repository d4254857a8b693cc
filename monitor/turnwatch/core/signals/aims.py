"""Works out what a call is aimed at, so that a reworded repeat is recognised."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from zlib import crc32

from msgspec import Struct

from turnwatch.core.events import Call
from turnwatch.core.shell import Step, parse, scored_effects

MAX_WORDS = 200

# These programs prepare, pause or trim output, and so say nothing of what a command is for.
_FRAMING = frozenset(
    "cd pushd popd export source . set unset conda true false : clear time date sleep wait".split()
) | {""}
_FILTERS = frozenset("head tail cat less more sort uniq wc cut tr column nl".split())
_TYPING = frozenset(("echo", "printf"))
# What these programs write is in the command itself.
_EDITORS = _TYPING | frozenset(
    "cat tee sed perl patch apply_patch applypatch ed cp mv rm mkdir touch ln edit insert".split()
)
_READ_ONLY = _TYPING | frozenset(
    """cat tail head ls wc grep rg stat test [ du find curl wget nc ping ps pgrep jobs top lsof ss
    netstat nvidia-smi tmux screen journalctl kill jq awk sed sort pg_isready""".split()
)
_PROCESS_VIEWERS = frozenset(("ps", "pgrep", "jobs", "top", "nvidia-smi", "tmux", "kill"))
_ASKS_FOR_STATUS = re.compile(
    r"(?<![a-z])(?:status|checks?|view|get|list|ps|logs|describe|watch|show|wait|poll|squeue|qstat)"
    r"(?![a-z])",
    re.I,
)
# For these programs, `get`, `list` and `check` are about the project, and not about a job.
_BUILDERS = frozenset("git go cargo npm pnpm yarn pip uv make pytest ruff mvn gradle".split())
# A number given to one of these changes how a thing is asked, and not what.
_TUNING_OPTION = re.compile(
    r"-(?:[nABCjmtw]$|.*(?:time|max|limit|lines|depth|retr|verb|work|jobs|tail|count))"
)
_PIPED_TEXT = re.compile(r"""\b(?:echo|printf) ((?:"[^"]*+"|'[^']*+'|[^|;&\n"'])++)\|(?!\|)""")
_SUBSTITUTION = re.compile(r"[\d,$]*s(\W)(.*?)\1(.*?)\1g?")
_BLANK = re.compile(r"[\s^$]|\\[snt][*+]?")
_INPUT_FILE = re.compile(r"(?<![<\d])<(?![<(&]) ?(\S{1,300})")
_DETACHES = re.compile(r"(?<![&>|])&(?![&>\d])|\b(?:nohup|setsid|tmux new|up -d)\b")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}

_OLD = ("old_string", "old_str", "oldString", "oldText", "old_text", "search")
_NEW = ("new_string", "new_str", "newString", "newText", "new_text", "replace", "new_source")
_WHOLE = ("content", "contents", "file_text", "text", "code_edit", "input", "patch", "patchText")
_WORDING = frozenset(
    "description explanation justification summary security_risk timeout instruction".split()
)


class CallAim(Struct, frozen=True, kw_only=True, gc=False):
    """Describes a call by what it does and names, whatever its wording."""

    key: int  # equal for calls that differ only in whitespace, comments or preparation
    edits: bool = False
    hides_content: bool = False  # it edits, and the transcript does not say how
    only_whitespace: bool = False
    undoing: int | None = None  # the key of the edit that would undo this one
    targets: frozenset[int] = frozenset()  # what it names: files, patterns, addresses, ids
    addresses: frozenset[int] = frozenset()  # those of them that are URLs
    captures: frozenset[int] = frozenset()  # the files that it saves its output in
    echoes: tuple[bytes, ...] = ()  # lines of its output that are only the agent's own words
    words: bytes = b""  # its beginning, in lower case
    settings: frozenset[int] = frozenset()  # numbers that it gives to options
    text: str = ""  # where a job's file or id could be named
    sleeps: float = 0  # seconds
    only_looks: bool = False
    looks_at_processes: bool = False
    asks_for_status: bool = False
    detaches: bool = False


def aim_of(call: Call) -> CallAim:
    if call.command is not None:
        return _command(call.command)
    given = {name: value for name, value in call.input.items() if name not in _WORDING}
    if call.kind == "edit":
        return _edit(call, given)
    if list(given) == ["command"] and isinstance(given["command"], str):
        words = given["command"].split()  # a scaffold's own command, as SWE-agent has them
    else:
        words = [f"{name}={value}" for name, value in sorted(_leaves(given))]
    return CallAim(
        key=_checksum(call.tool, *words),
        targets=frozenset(map(_checksum, words[:MAX_WORDS])),
        text=" ".join(words[:20]),
        only_looks=call.kind in ("read", "fetch"),
        asks_for_status=call.kind == "unknown" and bool(_ASKS_FOR_STATUS.search(call.tool)),
    )


def names_in(text: str) -> frozenset[str]:
    """Return the ids and the last parts of the paths in a text."""
    words = re.findall(r"[\w.-]{3,}(?![\w./-])", text[:2000])
    return frozenset(word.rstrip(".") for word in words if not word.rstrip(".").isalpha())


def _edit(call: Call, given: Mapping[str, Any]) -> CallAim:
    leaves = list(_leaves(given))
    old, new, whole = ([v for name, v in leaves if name in keys] for keys in (_OLD, _NEW, _WHOLE))
    if whole and "@@" in whole[0] and call.tool.lower().replace("_", "") in ("applypatch", "exec"):
        lines = whole.pop().split("\n")
        old, new = ([line[1:] for line in lines if line[:1] == sign] for sign in "-+")
    if list(given) == ["command"]:
        whole = [str(given["command"])]
    paths = (*call.writes, *call.deletes)
    if not (old or new or whole):
        return CallAim(key=_checksum(call.verb, *paths), edits=True, hides_content=not call.deletes)
    before, after = ("".join("".join(texts).split()) for texts in (old, new + whole))
    # Where an edit goes by line, the same text may be wanted in several places.
    place = [value for name, value in leaves if "line" in name or name == "cell_id"]
    return CallAim(
        key=_checksum(*paths, *place, before, after),
        edits=True,
        only_whitespace=bool(old) and before == after,
        targets=frozenset(map(_checksum, paths)),
        undoing=_checksum(*paths, *place, after, before) if old else None,
    )


def _command(command: str) -> CallAim:
    script = parse(command)
    if not script.steps:
        key = _checksum(*command.split())
        return CallAim(key=key, targets=frozenset([key]))
    steps = [step for step in script.steps if step.program not in _FRAMING]
    touched = scored_effects(command)
    logs = [path for path in touched.writes if path.endswith((".log", ".out"))]
    if (touched.deletes or len(logs) < len(touched.writes)) and any(map(_is_editor, steps)):
        written = "".join(f"{step.text}{step.stdin or ''}" for step in steps)
        return CallAim(
            key=_checksum(*touched.writes, "".join(written.split())),
            edits=True,
            only_whitespace=all(map(_only_respaces, filter(_is_editor, steps))),
            targets=frozenset(map(_checksum, touched.writes)),
        )
    main = [step for n, step in enumerate(steps) if not _only_prints_or_trims(step, first=not n)]
    programs = {step.program for step in steps}
    aims = [*_aims(main), *_given(script.steps, command)]
    captures = frozenset(map(_checksum, touched.writes))
    heads = " ".join(" ".join((step.program, *step.args[:3])) for step in main)[:300]
    return CallAim(
        key=_checksum(
            *(f"{step.directory} {step.text} {step.stdin or ''}" for step in main), *aims
        ),
        targets=frozenset(map(_checksum, aims)) - captures,
        addresses=frozenset(_checksum(aim) for aim in aims if "://" in aim),
        settings=frozenset(_checksum(number) for step in main for number in _numbers(step)),
        captures=captures,
        echoes=tuple(
            " ".join(s.args).encode(errors="replace") for s in steps if s.program == "echo"
        ),
        text=command,
        words=heads.lower().encode(errors="replace"),
        sleeps=sum(map(_seconds, script.steps)),
        only_looks=programs <= _READ_ONLY,
        looks_at_processes=not programs or not programs.isdisjoint(_PROCESS_VIEWERS),
        asks_for_status=any(map(_asks_for_status, main)),
        detaches=bool(_DETACHES.search(command[-2000:])),
    )


def _values(step: Step) -> Iterator[tuple[str, str]]:
    """Yield each argument with the option that it is given to, if any."""
    for before, word in zip(("", *step.args), step.args[:MAX_WORDS], strict=False):
        if word.startswith("-"):
            yield word.partition("=")[::2]
        else:
            yield before if before.startswith("-") else "", word


def _aims(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        yield step.directory
        yield "".join((step.stdin or "").split())
        for option, value in _values(step):
            if not (option and value.isdigit()):
                yield " ".join(value.split())


def _numbers(step: Step) -> Iterator[str]:
    return (
        v
        for option, v in _values(step)
        if option and v.isdigit() and not _TUNING_OPTION.match(option)
    )


def _given(steps: Sequence[Step], command: str) -> Iterator[str]:
    """Yield what reaches a command through variables, pipes and input files."""
    for step in steps:
        exported = (word.partition("=")[2] for word in step.args if step.program == "export")
        values = (*exported, *(value for _, value in step.env))
        yield from (value for value in values if not value.isdigit())
    if "echo " in command or "printf " in command:
        yield from _PIPED_TEXT.findall(command[:2000])
    if "<" in command:
        yield from _INPUT_FILE.findall(command[:2000].partition("\n")[0])


def _asks_for_status(step: Step) -> bool:
    reads_files = step.program in _READ_ONLY and step.program not in ("curl", "wget", "ps")
    if reads_files or step.program in _BUILDERS:
        return False
    return bool(_ASKS_FOR_STATUS.search(" ".join((step.program, *step.args[:3]))[:300]))


def _is_editor(step: Step) -> bool:
    if step.program in ("cat", "tee"):
        return step.stdin is not None
    return step.program in _EDITORS


def _only_respaces(step: Step) -> bool:
    found = (_SUBSTITUTION.fullmatch(word[:500]) for word in step.args if step.program == "sed")
    pairs = [(_BLANK.sub("", each[2]), _BLANK.sub("", each[3])) for each in found if each]
    return bool(pairs) and all(old == new for old, new in pairs)


def _only_prints_or_trims(step: Step, *, first: bool) -> bool:
    """Whether a step only prints or trims, like `| tail -n 30` but not `; cat notes.txt`."""
    if step.program in _TYPING or step.program == "tee":
        return True
    names_a_file = any("." in word or "/" in word for word in step.args)
    return step.program in _FILTERS and not (first or names_a_file)


def _seconds(step: Step) -> float:
    if step.program not in ("sleep", "wait"):
        return 0
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", step.args[0]) if step.args else None
    return float(found[1]) * _SECONDS[found[2]] if found else _SECONDS["m"]


def _leaves(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif value is not None:
        yield name, str(value)


def _checksum(*parts: str) -> int:
    return crc32("\0".join(parts).encode(errors="replace"))
