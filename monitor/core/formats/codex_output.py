"""What the text that Codex hands back to its model says about a tool call."""

import re

import msgspec

from monitor.core.events import Status
from monitor.core.formats.jobs import Reported, exited

# "Command:" comes first and can span lines, so the header is anchored on the lines after it.
_HEADER = re.compile(
    r"""^(?:Chunk\ ID:\ \w+\n)?
        (?:Exit\ code:\ (?P<code>-?\d{1,10})\n)?
        (?:Script\ (?P<script>completed|failed|terminated|running)[^\n]*\n)?
        Wall\ time:?\ [\d.]+\ seconds\n
        (?:Process\ exited\ with\ code\ (?P<exited>-?\d{1,10})\n)?
        (?:Process\ running\ with\ session\ ID\ (?P<job>\w+)\n)?
        (?:(?:Original\ token\ count|Total\ output\ lines):\ \d+\n)*
        Output:\n?""",
    re.M | re.X,
)
_BARE_CODE = re.compile(r"Exit code: (-?\d{1,10})\n(?:Output:\n?)?")
_REFUSAL = re.compile(
    r"rejected by user|patch rejected|reject command|Rejected\(|blocked by|was rejected"
    r"|^failed to parse function arguments|^unsupported (?:custom tool )?call"
)
_FAILURE = re.compile(
    r"aborted|command timed out|execution error|failed in sandbox|[\w ]{1,40} failed\b|error:"
)
_SCRIPT: dict[str, Status] = {
    "completed": "unknown",  # says nothing of the commands that the script ran
    "running": "running",
    "failed": "failed",
    "terminated": "failed",
}


class _Metadata(msgspec.Struct):
    exit_code: int


class _Wrapped(msgspec.Struct):
    output: str
    metadata: _Metadata


def outcome_of(text: str, otherwise: Status = "unknown") -> Reported:
    if text.startswith("{"):
        try:
            wrapped = msgspec.json.decode(text, type=_Wrapped)
        except (ValueError, RecursionError):
            return Reported(otherwise, text)
        return exited(wrapped.metadata.exit_code, wrapped.output)
    if header := _HEADER.search(text) if text.startswith("Command: ") else _HEADER.match(text):
        output = text[header.end() :]
        if script := header["script"]:
            refused = script == "failed" and _REFUSAL.search(output.rpartition("Script error:")[2])
            return Reported("refused" if refused else _SCRIPT[script], output)
        if code := header["code"] or header["exited"]:
            return exited(int(code), output)
        if header["job"]:
            return Reported("running", output, job=header["job"])
        text = output
    elif bare := _BARE_CODE.match(text):
        return exited(int(bare[1]), text[bare.end() :])
    first_line = text[:2000].partition("\n")[0]
    if _REFUSAL.search(first_line):
        return Reported("refused", text)
    return Reported("failed" if _FAILURE.match(first_line) else otherwise, text)
