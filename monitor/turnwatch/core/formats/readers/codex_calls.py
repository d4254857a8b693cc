"""Pairing the calls in a Codex rollout with their outputs and with the events that end them. The tool calls in a script of Codex's code mode, as far as its literals show them. What the text that Codex hands back to its model says about a tool call."""

import re
from collections.abc import Iterator

import msgspec

from turnwatch.core.events import Call, Event, Origin, Result, Status
from turnwatch.core.formats.base import Record
from turnwatch.core.formats.fields import Recent, T, integer, string, table
from turnwatch.core.formats.outcomes import Jobs, ReportedStatus, exited
from turnwatch.core.formats.tools import make_call, shell_text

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


def outcome_of(text: str, otherwise: Status = "unknown") -> ReportedStatus:
    if text.startswith("{"):
        try:
            wrapped = msgspec.json.decode(text, type=_Wrapped)
        except (ValueError, RecursionError):
            return ReportedStatus(otherwise, text)
        return exited(wrapped.metadata.exit_code, wrapped.output)
    if header := _HEADER.search(text) if text.startswith("Command: ") else _HEADER.match(text):
        output = text[header.end() :]
        if script := header["script"]:
            refused = script == "failed" and _REFUSAL.search(output.rpartition("Script error:")[2])
            return ReportedStatus("refused" if refused else _SCRIPT[script], output)
        if code := header["code"] or header["exited"]:
            return exited(int(code), output)
        if header["job"]:
            return ReportedStatus("running", output, job=header["job"])
        text = output
    elif bare := _BARE_CODE.match(text):
        return exited(int(bare[1]), text[bare.end() :])
    first_line = text[:2000].partition("\n")[0]
    if _REFUSAL.search(first_line):
        return ReportedStatus("refused", text)
    return ReportedStatus("failed" if _FAILURE.match(first_line) else otherwise, text)


_TOKEN = re.compile(
    r"""//[^\n]* | /\*(?:[^*]|\*(?!/))*+(?:\*/)?
      | (  "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? | `(?:[^`\\]|\\.)*+`? | [\w$]+ | \S )""",
    re.S | re.X,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "0": "\0", "\n": ""}
_PLACEHOLDER = re.compile(r"(?<!\\)\$\{")
_LONGEST_ARGUMENTS = 200  # tokens

Arguments = dict[str, str] | str | None


def tool_calls(script: str) -> Iterator[tuple[str, Arguments]]:
    """Each `tools.name(…)` with those of its arguments that are not computed."""
    tokens = _tokens(script)
    constants: dict[str, str] = {}
    for index, token in enumerate(tokens):
        if token not in ("const", "tools"):
            continue
        match tokens[index : index + 6]:
            case ["const", name, "=", value, ";" | "const" | "await" | "text", *_]:
                if (text := _literal(value, constants)) is not None:
                    constants[name] = text
            case ["tools", ".", name, "(", "{", *_]:
                yield name, _object(tokens[index + 4 : index + _LONGEST_ARGUMENTS], constants)
            case ["tools", ".", name, "(", value, ")"]:
                yield name, _literal(value, constants)
            case ["tools", ".", name, *_]:
                yield name, None


def prints_whole_results(script: str) -> bool:
    """If it takes a result's `output` apart, what looks like a result may be a command's own."""
    return not any(
        token.strip("\"'") == "output" or _shows_output(token) for token in _tokens(script)
    )


def _shows_output(token: str) -> bool:
    return token[0] == "`" and ".output" in token


def _tokens(script: str) -> list[str]:
    return [token for token in _TOKEN.findall(script) if token]


def _object(tokens: list[str], constants: dict[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token in "{[(") - (token in "}])")
        if depth == 0:
            break
        if depth == 1 and token in "{,":
            match tokens[index + 1 : index + 5]:
                case [key, ":", value, "," | "}"] | [value, "," | "}" as key, *_]:
                    key = value if key in ",}" else key  # {cmd} is short for {cmd: cmd}
                    if (text := _literal(value, constants)) is not None:
                        found[key.strip("\"'")] = text
    return found


def _literal(token: str, constants: dict[str, str]) -> str | None:
    if token[0] not in "\"'`":
        return token if token.isdigit() else constants.get(token)
    if token[0] == "`" and _PLACEHOLDER.search(token):
        return None
    text = _ESCAPE.sub(_unescape, token[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins \u pairs


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)


class _Few(Recent[T]):
    LIMIT = 256  # entries hold whole arguments and outputs, and are searched


def script_calls(at: Origin, id: str, script: str) -> list[Call]:
    """The calls that a script makes. One whose arguments are computed is opaque."""
    calls = []
    for number, (name, given) in enumerate(list(tool_calls(script)) or [("exec", None)]):
        call = make_call(at, f"{id}/{number}" if number else id, name, given)
        if call.kind != "inert" and (not given or call.kind == "unknown"):
            call = Call(at, call.id, name, "unknown", {"input": script})
        calls.append(call)
    return calls


class Calls:
    """In code mode one call is a script, which stands here for the calls that it makes."""

    def __init__(self) -> None:
        self.ends_are_recorded = False
        self._jobs = Jobs()
        self._open: Recent[Call] = _Few()
        self._early: Recent[ReportedStatus] = _Few()  # ends that came before the call's output
        self._scripts: Recent[list[str]] = _Few()
        self._scripted: Recent[Call] = _Few()  # those calls of scripts that have not ended
        self._in_code_mode = False

    def start(self, at: Origin, id: str, tool: str, arguments: Record | str) -> list[Call]:
        if tool != "exec" or not isinstance(arguments, str):
            call = make_call(at, id, tool, arguments)
            self._open.put(id, call)
            return [call]
        self._in_code_mode = True
        calls = script_calls(at, id, arguments)
        for call in calls:
            self._scripted.put(call.id, call)
        self._scripts.put(id, [call.id for call in calls])
        return calls

    def output(self, at: Origin, id: str, text: str) -> Iterator[Event]:
        if id in self._scripts:
            yield from self._script_output(at, self._scripts.pop(id), outcome_of(text))
        elif call := self._open.pop(id, None):
            outcome = outcome_of(text, "unknown" if call.kind in ("shell", "unknown") else "ok")
            early = self._early.pop(id, None)
            if call.kind == "wait":
                yield from self._jobs.polled(at, id, str(call.input.get("session_id")), outcome)
            else:
                yield from self._jobs.started(
                    at, id, early if early and outcome.exit_code is None else outcome
                )

    def command_ended(self, at: Origin, id: str, event: Record) -> Iterator[Event]:
        if event.get("source") in ("user_shell", "unified_exec_interaction"):
            return
        output = string(event.get("aggregated_output") or event.get("stdout"))
        outcome = exited(integer(event.get("exit_code")), output)
        if event.get("status") == "declined":
            outcome = ReportedStatus("refused", output)
        if id in self._open:
            self._early.put(id, outcome)
        elif (job := self._jobs.job_of(id)) is not None:
            yield from self._jobs.ended(at, job, outcome)
        elif self._in_code_mode:
            command = shell_text(event.get("command"))
            ran = make_call(at, id, "exec_command", {"cmd": command})
            yield from self._script_ran(ran, outcome)

    def patch_ended(self, at: Origin, id: str, event: Record) -> Iterator[Event]:
        succeeded = event.get("success") or event.get("status") == "completed"
        outcome = ReportedStatus("ok" if succeeded else "failed", string(event.get("stdout")))
        if event.get("status") == "declined":
            outcome = ReportedStatus("refused")
        if id in self._open:
            self._early.put(id, outcome)
        elif self._in_code_mode:
            changes = table(event.get("changes"))
            writes, deletes = [], []
            for path, change in changes.items():
                moved_to = string(change.get("move_path"))
                if moved_to or change.get("type") == "delete":
                    deletes.append(path)
                if change.get("type") != "delete":
                    writes.append(moved_to or path)
            ran = Call(at, id, "apply_patch", "edit", changes, None, "", (*writes,), (*deletes,))
            yield from self._script_ran(ran, outcome)

    def _script_ran(self, ran: Call, outcome: ReportedStatus) -> Iterator[Event]:
        """These events have ids of their own, so they are matched by what they did."""
        alike = [
            call.id
            for call in self._scripted.values()
            if (call.kind, call.command) == (ran.kind, ran.command)
        ]
        current = {id for ids in self._scripts.values() for id in ids}
        if alike:
            id = next((id for id in alike if id in current), alike[0])
            del self._scripted[id]
            yield outcome.result(ran.at, id)
        else:  # its arguments were computed
            yield ran
            yield outcome.result(ran.at, ran.id)

    def _script_output(self, at: Origin, ids: list[str], script: ReportedStatus) -> Iterator[Event]:
        for id in ids:
            if not (call := self._scripted.get(id)):
                continue
            output = script.output if len(ids) == 1 else ""
            may_end_later = self.ends_are_recorded and call.kind in ("shell", "edit")
            if may_end_later and script.status in ("unknown", "running"):
                yield Result(at, id, "running", output)
            else:
                del self._scripted[id]
                # A script's failure may lie in any of its lines, even after its commands.
                is_its_own = script.status == "refused" and len(ids) == 1
                yield Result(at, id, "refused" if is_its_own else "unknown", output)
