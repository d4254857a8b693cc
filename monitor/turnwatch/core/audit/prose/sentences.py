"""Splits a Markdown reply into the agent's own sentences, and selects those that may be claims.

Of a very long reply, only both ends are searched.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from turnwatch.core.redact import redact
from turnwatch.core.text import shortened

MAX_REPLY = 2_000_000  # characters
MAX_SENTENCE = 700  # characters, which bounds all later work on a sentence
BUDGET = 100_000  # characters from each end, of sentences that may hold a claim
CUE_COST = 50  # so that a sentence dense in claims counts as a long one

# A sentence with none of these holds no claim, and most have none.
_CUE = re.compile(
    r"pass|succe|green|clean|happy|satisf|through|complete|finish|exit|without|nothing|check_mark"
    r"|commit|push|publish|release|upload|deploy|shipped|rolled|npm|pypi|crates|buil|compil|lint"
    r"|type(?:s |.)?check|as expected|no longer|[✅✓✔☑🟢]|\[x\]|\d/\d|returned"
    r"|\b(?:ok|okay|fine|done|live|works|worked|no|none|zero|0)\b"
)
_WRITE_CUE = re.compile(r"(?:creat|sav|updat|modifi|edit|add|generat)ed|wrote|written")
_FILE_CUE = re.compile(r"\w\.[a-z]")

_FENCE = re.compile(r"(?:[-*+] |\d+[.)] )?(`{3,}(?=[^`]*$)|~{3,})")
_ITEM = re.compile(r"(?:[-*+•]|\d{1,3}[.)])\s+")
_RULE_ROW = re.compile(r"\|? ?:?-+:? ?(?:\||$)")
# Code and quotations are matched so that a full stop inside them ends nothing.
_SENTENCE_END = re.compile(r'`[^`]{1,200}`|"[^"]{1,200}"|“[^”]{1,200}”|(?<!\b\w\.\w)[.!?]\**\s+')
_ANY_END = re.compile(r"[.!?]\**\s")
_OTHER_TIME = re.compile(r"before|expected|previous|baseline|target|goal|criteri|should", re.I)


class Statement(Struct, frozen=True, gc=False):
    text: str
    lead: str  # the heading or the line with a colon that introduces it
    before: str  # the sentence before it in the same line


class Selection(NamedTuple):
    statements: list[Statement]  # in order, and each once
    is_whole: bool = True  # nothing was left out that may hold a claim


def select(reply: str) -> Selection:
    if len(reply) > MAX_REPLY:
        return Selection(select(_without_middle(reply)).statements, is_whole=False)
    if not _has_cue(reply):
        return Selection([])
    said = list(statements(reply))
    cued = dict.fromkeys(each for each in dict.fromkeys(said) if _has_cue(each.text))
    chosen = set(_within_budget(cued))
    if len(chosen) < len(cued):
        # A closing sentence may also have been said in the middle.
        chosen.update(_within_budget(dict.fromkeys(filter(cued.__contains__, reversed(said)))))
    is_whole = len(chosen) == len(cued) and not any(
        _has_cue(each.text[MAX_SENTENCE:-MAX_SENTENCE]) for each in chosen
    )
    return Selection([part for each in cued if each in chosen for part in _ends(each)], is_whole)


def _has_cue(text: str) -> bool:
    text = text.lower()
    return bool(_CUE.search(text) or (_WRITE_CUE.search(text) and _FILE_CUE.search(text)))


def _within_budget(said: Iterable[Statement]) -> Iterator[Statement]:
    spent = 0
    for each in said:
        yield each
        read = each.text[: 2 * MAX_SENTENCE].lower()
        cues = len(_CUE.findall(read)) + len(_FILE_CUE.findall(read))
        spent += max(len(read), CUE_COST * cues, CUE_COST)
        if spent >= BUDGET:
            return


def _ends(statement: Statement) -> Iterator[Statement]:
    """Yield the sentence, or both ends of one that is too long."""
    text, lead = statement.text, statement.lead
    yield Statement(shortened(text, MAX_SENTENCE), lead, statement.before[:MAX_SENTENCE])
    if len(text) > MAX_SENTENCE:
        yield Statement(redact(text)[-MAX_SENTENCE:], lead, "")


def _without_middle(reply: str) -> str:
    half = MAX_REPLY // 2 - len("\n```\n")
    # What was in a block of code must stay in one.
    fence = "```\n" * (reply.count("```", half, -half) % 2)
    return f"{reply[:half]}\n{fence}{reply[-half:]}"


def statements(text: str) -> Iterator[Statement]:
    lead = fence = ""
    header: list[str] = []
    lines = text.split("\n")
    for number, raw in enumerate(lines):
        line = raw.strip()
        if fence:
            fence = "" if line.startswith(fence) and not line.strip(fence[0]) else fence
        elif not line or line[0] == ">" or _RULE_ROW.match(line):
            continue
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif "|" in line and number + 1 < len(lines) and _RULE_ROW.match(lines[number + 1].strip()):
            header = _cells(line)
        elif line[0] == "|" or (header and "|" in line):
            for row in _row(header, _cells(line)):
                yield Statement(row, lead, "")
        elif item := _ITEM.match(line):
            yield from _sentences(line[item.end() :], lead)
            if not lead and line.rstrip("*").endswith(":"):
                lead = _last_sentence(line[item.end() :])
        elif not raw.startswith(("    ", "\t")):  # else indented code
            header = []
            heading = line[0] == "#" or (line.startswith("**") and line.endswith("**"))
            yield from _sentences(line.lstrip("# "), "" if heading else lead)
            lead = _last_sentence(line) if heading or line.rstrip("*").endswith(":") else ""


def _sentences(line: str, lead: str) -> Iterator[Statement]:
    start, before = 0, ""
    for end in _SENTENCE_END.finditer(line) if _ANY_END.search(line) else ():
        if end[0][0] in ".!?":
            sentence = line[start : end.end()].rstrip()
            yield Statement(sentence, lead, before)
            start, before = end.end(), sentence
    if start < len(line):
        yield Statement(line[start:], lead, before)


def _last_sentence(line: str) -> str:
    return line[-200:].rpartition(". ")[2].rpartition("! ")[2]


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def _row(header: list[str], cells: list[str]) -> list[str]:
    """Write a table's row as "label: value". If the row has no label, the header gives them."""
    if len(header) != len(cells):
        return [": ".join(cells)]
    if not cells[0][:1].isalnum() and cells[0][:1] not in "`*" and len(set(cells)) < 3:
        return [f"{name}: {cell}" for name, cell in zip(header, cells, strict=True)] + [
            " ".join(cells)
        ]
    named = zip(header, cells, strict=True)
    current = [(name, cell) for name, cell in named if not _OTHER_TIME.match(name[:20])]
    return [": ".join(f"{cell} {name}" if cell.isdigit() else cell for name, cell in current)]
