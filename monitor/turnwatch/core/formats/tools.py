"""Classifies tool calls. All agents' names share one table, since ATIF can carry any of them."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from turnwatch.core.events import Call, CallKind, Origin
from turnwatch.core.patches import PATCHERS, patched_files

Arguments = Mapping[str, Any]

_NAMES: dict[CallKind, str] = {
    "shell": """
        Bash bash Shell shell shell_command exec_command local_shell container.exec exec
        run_terminal_cmd run_terminal_command run_shell_command execute_bash terminal
        bash_command run_command execute_command command_execution
    """,
    "edit": """
        Edit MultiEdit Write NotebookEdit StrReplace EditNotebook Delete ApplyPatch apply_patch
        edit create insert write delete replace write_file edit_file create_file delete_file
        search_replace str_replace multi_edit multiedit notebook_edit
        str_replace_editor str_replace_based_edit_tool file_editor planning_file_editor
    """,
    "read": """
        Read Glob Grep LS LSP NotebookRead ReadFile ReadLints SemanticSearch
        read view glob grep rg ls lsp read_file read_many_files read_lints view_image list_dir
        list_directory grep_files grep_search search_file_content codebase_search file_search
        semSearch readLints find_file_by_name notebook_read show_file
        open goto scroll_up scroll_down find_file search_dir search_file filemap
    """,
    "fetch": """
        WebFetch WebSearch webFetch webSearch web_fetch web_search webfetch google_web_search
        fetch browser_navigate websearch codesearch
    """,
    "delegate": """
        Task Agent Subagent task delegate spawn_agent send_input resume_agent followup_task
        run_subagent invoke_agent delegate_to_agent codebase_investigator generalist
    """,
    "wait": """
        BashOutput TaskOutput AgentOutputTool KillShell KillBash TaskStop Await AwaitShell await
        write_stdin writeShellStdin wait wait_agent read_bash write_bash stop_bash read_agent
        read_powershell write_powershell stop_powershell read_background_output
        get_output write_to_process kill_shell read_subagent
    """,
    "ask": """
        AskUserQuestion AskQuestion ExitPlanMode askQuestion ask_user ask_user_question
        request_user_input request_permissions exit_plan_mode question plan_enter plan_exit
    """,
    "finish": "finish submit task_complete mark_task_complete complete_task",
    "inert": """
        TodoWrite TodoRead TaskCreate TaskUpdate TaskList TaskGet ToolSearch EnterPlanMode Skill
        CreatePlan SwitchMode createPlan updateTodos readTodos update_plan update_todo todo_write
        write_todos update_topic enter_plan_mode think task_tracker report_intent tool_search
        skill activate_skill list_bash list_agents list_background_processes close_agent
        get_internal_docs fetch_copilot_cli_documentation request_condensation todowrite todoread
    """,
}
KINDS: dict[str, CallKind] = {
    name: kind for kind, names in _NAMES.items() for name in names.split()
}

_COMMAND_KEYS = ("command", "cmd", "keystrokes")
_PATH_KEYS = (
    "file_path", "path", "filename", "notebook_path", "target_file", "target_notebook",
    "filePath", "absolute_path",
)  # fmt: skip
_PATCH_KEYS = ("input", "patch", "patchText")
_DELETERS = {"Delete", "delete", "delete_file"}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}

_CONTROL_KEY = re.compile(r"C-[a-z\\]")
_URL = re.compile(r"https?://[^\s<>\"'`]+")


def make_call(at: Origin, id: str, tool: str, arguments: Arguments | str | None) -> Call:
    """Classify a tool call. Arguments that are not an object are kept under the key "input"."""
    given = _as_mapping(arguments)
    kind = KINDS.get(tool, "unknown")
    if build := _BUILDERS.get(kind):
        return build(at, id, tool, given)
    return Call(at, id, tool, kind, given)


def shell_text(command: object) -> str | None:
    """Return a command as shell text, whether it was recorded as text or as a list of words."""
    if isinstance(command, str):
        return command
    if not (isinstance(command, list) and command and all(isinstance(w, str) for w in command)):
        return None
    match command:
        case [program, *_, "-c" | "-lc" | "-ic" | "-lic", script] if (
            program.rpartition("/")[2] in _SHELLS and all(w[:1] == "-" for w in command[1:-1])
        ):  # fmt: skip
            return str(script)
    return shlex.join(command)


def _as_mapping(arguments: object) -> Arguments:
    if isinstance(arguments, dict | Mapping):
        return arguments
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            return msgspec.json.decode(arguments, type=dict[str, Any])
        except (ValueError, RecursionError):
            pass  # models do write broken JSON
    return {"input": arguments} if arguments else {}


def _first_text(given: Arguments, keys: tuple[str, ...]) -> str:
    for key in keys:
        if (value := given.get(key)) and isinstance(value, str):
            return value
    return ""


def _shell(at: Origin, id: str, tool: str, given: Arguments) -> Call:
    recorded = next((given[key] for key in _COMMAND_KEYS if key in given), None)
    match recorded:
        case [str(program), str(patch)] if program in PATCHERS:
            return _patch(at, id, tool, given, patch)
    command = shell_text(recorded)
    if command is None:
        return Call(at, id, tool, "unknown", given)
    if "keystrokes" in given:
        command = command.rstrip("\n")
    feeds_a_job = given.get("is_input") in (True, "true") or _CONTROL_KEY.fullmatch(command)
    if feeds_a_job or not command.strip():
        return Call(at, id, tool, "wait", given)
    return Call(at, id, tool, "shell", given, command)


def _edit(at: Origin, id: str, tool: str, given: Arguments) -> Call:
    if tool in PATCHERS:
        return _patch(at, id, tool, given, _first_text(given, _PATCH_KEYS))
    verb = _first_text(given, ("command",))
    if verb == "view":
        return Call(at, id, tool, "read", given, verb=verb)
    path = _first_text(given, _PATH_KEYS)
    paths = (path,) if path else ()
    if tool in _DELETERS:
        return Call(at, id, tool, "edit", given, deletes=paths)
    return Call(at, id, tool, "edit", given, verb=verb, writes=paths)


def _patch(at: Origin, id: str, tool: str, given: Arguments, patch: str) -> Call:
    writes, deletes = patched_files(patch)
    verb = "" if tool in PATCHERS else "apply_patch"
    return Call(at, id, tool, "edit", given, None, verb, _distinct(writes), _distinct(deletes))


def _fetch(at: Origin, id: str, tool: str, given: Arguments) -> Call:
    if url := _first_text(given, ("url",)):
        urls = [url]
    else:  # Gemini's web_fetch takes its addresses inside a prompt
        urls = [url.rstrip(".,;:)") for url in _URL.findall(_first_text(given, ("prompt",)))]
    return Call(at, id, tool, "fetch", given, urls=_distinct(urls))


def _distinct(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


_BUILDERS: dict[CallKind, Callable[[Origin, str, str, Arguments], Call]] = {
    "shell": _shell,
    "edit": _edit,
    "fetch": _fetch,
}
