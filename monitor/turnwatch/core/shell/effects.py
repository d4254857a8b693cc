"""Works out what a script touches. A program that is not known here counts as opaque."""

import re

from msgspec.structs import replace

from turnwatch.core.patches import PATCHERS, patched_files
from turnwatch.core.shell.arguments import Touched, could_be_option, split_arguments
from turnwatch.core.shell.git import read_git
from turnwatch.core.shell.limits import cached, text_bytes
from turnwatch.core.shell.model import Effects, Script, Step, Unresolved
from turnwatch.core.shell.packages import MANAGERS, read_manager
from turnwatch.core.shell.parser import SHELLS, parse
from turnwatch.core.shell.programs import HARMLESS, USAGES, Syntax, take_operands
from turnwatch.core.shell.special import SPECIAL
from turnwatch.core.shell.wrappers import DECLARING, WRAPPERS, is_system
from turnwatch.core.text import shortened

# These variables make a known program run something else.
_REDIRECTING = re.compile(
    r"(?:PATH|ENV|BASH_ENV|(?:DY)?LD_\w+|\w*PAGER|\w*EDITOR|LESSOPEN|TAR_OPTIONS|(?i:\w+_proxy)"
    r"|GIT_(?:SSH\w*|EXTERNAL_DIFF|CONFIG\w*|EXEC_PATH|ASKPASS|DIR|WORK_TREE))\+?(?:=(?!cat$)|$)"
)
# These builtins take a variable's name, and run what is in its subscript, though it was quoted.
_TAKE_NAMES = {"printf", "read", "unset", "test", "[", "[[", *DECLARING}
_SUBSCRIPT = re.compile(r"\w++\[[^\]]*?(?:\$\(|`)")
_EXPANDED_LINE = re.compile(r"^[$`]", re.M)
_SOCKETS = ("/dev/tcp/", "/dev/udp/")
_ASKING = (("--version",), ("--help",))


def command_effects(command: str) -> Effects:
    return _cached(command)[0]


def command_touched(command: str) -> Touched:
    """Return what a command touches. The result is cached, so do not change it."""
    return _cached(command)[1]


def scored_effects(command: str) -> Effects:
    """Return a command's effects without those of its patches.

    Calibrated thresholds rest on scores that count no patch given to a shell as an edit.
    """
    steps = parse(command).steps
    if PATCHERS.isdisjoint(step.program for step in steps):
        return command_effects(command)
    others = (replace(step, program="") if step.program in PATCHERS else step for step in steps)
    return effects(Script(tuple(others)))


def effects(script: Script) -> Effects:
    return touched_by(script).effects()


def touched_by(script: Script) -> Touched:
    touched = Touched()
    if script.problem:
        touched.opaque(f"it cannot be parsed: {script.problem}")
    for step in script.steps:
        _read_step(step, touched)
    return touched


def _read_command(command: str) -> tuple[Effects, Touched]:
    touched = touched_by(parse(command))
    return touched.effects(), touched


# The signals, the audit, the scope rules and the ledger each ask, one after the other.
_cached = cached(_read_command, lambda text, found: text_bytes(text, *found[1].all()), entries=256)


def _read_step(step: Step, touched: Touched) -> None:
    touched.directory = ""
    if step.redirects or step.inputs:
        touched.write(redirect.target for redirect in step.redirects)
        touched.write(path for path in step.inputs if path.startswith(_SOCKETS))
    touched.directory = step.directory
    if why := _why_program_is_uncertain(step):
        touched.opaque(why)
    if step.program and not step.inlined and not isinstance(step.path, Unresolved):
        _read(step, touched)


def _why_program_is_uncertain(step: Step) -> str | None:
    """Say why the program may not be the one that its name suggests, if it may not."""
    if step.env or step.program in DECLARING:
        settings = [f"{name}={value}" for name, value in step.env]
        settings += step.args if step.program in DECLARING else ()
        if setting := next(filter(_REDIRECTING.match, settings), None):
            return f"{setting.partition('=')[0]} changes what programs run"
    if isinstance(step.path, Unresolved):
        return f"the program {step.path} is only known to the running shell"
    if step.program == "eval":
        return "eval runs text as a command"
    if step.program in SHELLS and Unresolved in map(type, (step.stdin, *step.args)):
        return f"what {step.program} is to run is only known to the running shell"
    if step.program in _TAKE_NAMES and any(map(_SUBSCRIPT.match, step.args)):
        return f"{step.program} runs the command in a subscript"
    for wrapper in step.wrappers:
        if WRAPPERS[wrapper].flags is None:
            return f"{wrapper} runs code that the text does not show"
    return None if is_system(step.path) else f"it runs {step.path}, whose code is not shown"


def _read(step: Step, touched: Touched) -> None:
    program, words = step.program, step.args
    if program == "python" and words[:2] == ("-m", "pip"):
        program, words = "pip", words[2:]
    if program in HARMLESS:
        return
    if words in _ASKING and (program in MANAGERS or program in ("python", "node", "git", "java")):
        return
    if program in MANAGERS:
        read_manager(program, words, touched)
    elif not is_system(step.path) or program == "eval":
        return  # already opaque, and its arguments may mean anything
    elif program == "git":
        read_git(words, touched)
    elif program in PATCHERS:
        _read_patch(words[0] if words else step.stdin or "", touched)
    elif program in USAGES or program in SPECIAL:
        if program in USAGES:
            _read_usage(step, USAGES[program], touched)
        if program in SPECIAL:
            SPECIAL[program](words, touched)
    else:
        touched.opaque(f"{program} runs code that the text does not show")


def _read_patch(patch: str, touched: Touched) -> None:
    writes, deletes = patched_files(patch)
    expands = isinstance(patch, Unresolved)
    if not (writes or deletes) or (expands and _EXPANDED_LINE.search(patch)):
        touched.opaque("the patch is not all in the text")
    for take, paths in ((touched.write, writes), (touched.delete, deletes)):
        take(Unresolved(path) if expands and {"$", "`"} & {*path} else path for path in paths)


def _read_usage(step: Step, usage: Syntax, touched: Touched) -> None:
    arguments = split_arguments(step.args, f"{usage.valued} {usage.writes} {usage.contacts}")
    if option := arguments.first_of(usage.opaque_options):
        touched.opaque(f"{step.program} {option} does more than the text shows")
    if word := next(filter(could_be_option, arguments.operands), None):
        touched.opaque(f"{shortened(word, 100)} is only known to the running shell")
    touched.write(arguments.values(usage.writes))
    touched.contact(arguments.values(usage.contacts))
    take_operands(usage.operands, arguments, touched)
