"""Finds the tool calls in a script of Codex's code mode, as far as its literals show them."""

import re
from collections.abc import Iterator

from turnwatch.core.events import Call, Origin
from turnwatch.core.formats.tools import make_call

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


def script_calls(at: Origin, id: str, script: str) -> list[Call]:
    """Return the calls that a script makes. One with computed arguments is of unknown kind."""
    calls = []
    for number, (name, given) in enumerate(list(_tool_calls(script)) or [("exec", None)]):
        call = make_call(at, f"{id}/{number}" if number else id, name, given)
        if call.kind != "inert" and (not given or call.kind == "unknown"):
            call = Call(at, call.id, name, "unknown", {"input": script})
        calls.append(call)
    return calls


def prints_whole_results(script: str) -> bool:
    """Whether a script prints whole results. If it prints `output`, a command could fake one."""
    return not any(
        token.strip("\"'") == "output" or _shows_output(token) for token in _tokens(script)
    )


def _tool_calls(script: str) -> Iterator[tuple[str, Arguments]]:
    """Yield the name of each `tools.name(…)` call, with its literal arguments."""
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
    text = _ESCAPE.sub(unescape, token[1:-1])
    # This joins the two halves of a \u surrogate pair.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
