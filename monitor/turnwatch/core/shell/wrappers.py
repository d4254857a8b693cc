"""Finds the program behind wrappers, such as pytest in `sudo timeout 60 uv run pytest`."""

import re
from collections.abc import Sequence

from msgspec import Struct

from turnwatch.core.shell.model import Step, Unresolved, locate

MAX_WRAPPERS = 16


class Wrapper(Struct, frozen=True):
    """Describes a program that runs another and returns its status. Spaces separate options."""

    valued: str = ""
    # Where listed, the wrapper touches nothing itself, and any other option keeps it in place.
    flags: str | None = None
    operands: int = 0  # before the command
    chdir: str = ""


_NPX = Wrapper("-p --package -w --workspace --prefix --filter -F", chdir="-C --dir --cwd")
_CONDA = Wrapper("-n --name -p --prefix", chdir="--cwd")
_UV = Wrapper(
    "--with --with-requirements --with-editable --from -p --python --extra --group --only-group "
    "--no-group --package --project --env-file --index --index-url",
    chdir="--directory",
)
WRAPPERS = {
    "env": Wrapper("-u --unset", "- -i --ignore-environment", chdir="-C --chdir"),
    "sudo": Wrapper("-u --user -g --group -p", "-E -H -n -S -k --preserve-env", chdir="-D --chdir"),
    "doas": Wrapper("-u", "-n"),
    "time": Wrapper("-f --format", "-p -v -l --verbose"),
    "timeout": Wrapper("-s --signal -k --kill-after", "-v --foreground --preserve-status", 1),
    "gtimeout": Wrapper("-s --signal -k --kill-after", "-v --foreground --preserve-status", 1),
    "nohup": Wrapper(flags=""),
    "nice": Wrapper("-n --adjustment", " ".join(f"-{n}" for n in range(20))),
    "ionice": Wrapper("-c -n", "-t"),
    "stdbuf": Wrapper("-i -o -e", ""),
    "taskset": Wrapper(flags="-c", operands=1),
    "caffeinate": Wrapper("-t", "-d -i -m -s -u"),
    "command": Wrapper(flags="-p"),
    "builtin": Wrapper(flags=""),
    "exec": Wrapper("-a", "-c -l"),
    "busybox": Wrapper(flags=""),
    "xvfb-run": Wrapper("-s --server-args -n --server-num -e -f -w"),
    "cross-env": Wrapper(),
    "dotenv": Wrapper("-e -f -v"),
    "uvx": _UV,
    **dict.fromkeys(("uv run", "uv tool run"), _UV),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "rye run"), Wrapper()),
    "pipx run": Wrapper("--spec --python"),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _CONDA),
    **dict.fromkeys(("npx", "pnpx", "bunx", "bun x", "npm exec", "pnpm exec", "pnpm dlx"), _NPX),
    **dict.fromkeys(("yarn exec", "yarn dlx"), _NPX),
    **dict.fromkeys(("bundle exec", "composer exec", "pyenv exec", "rbenv exec"), Wrapper()),
    "rustup run": Wrapper(operands=1),
    "direnv exec": Wrapper(operands=1),
}
_FIRST_WORDS = {name.split()[0] for name in WRAPPERS}
_KEEP_SHELL = {"command", "builtin", "time"}
_SYSTEM = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew)?/s?bin/[^/]+")
_VERSIONED = re.compile(r"(python|pypy|pip|pytest|ruby|perl|php|node|gcc|g\+\+|clang)-?[\d.]+")
DECLARING = ("export", "declare", "typeset", "local", "readonly")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(?:\[[^\]]*+\])?\+?=", re.ASCII)


def program_name(path: str) -> str:
    name = path.rpartition("/")[2].removesuffix(".exe") or path
    versioned = name[-1:] in "0123456789." and _VERSIONED.fullmatch(name)
    return versioned[1] if versioned else str(name)


def is_system(path: str) -> bool:
    """Whether it names an installed program, and not a file that only shares its name."""
    return not isinstance(path, Unresolved) and ("/" not in path or bool(_SYSTEM.fullmatch(path)))


def in_this_shell(step: Step) -> bool:
    """Whether a builtin such as `cd` or `exit` would act on the shell itself."""
    return "/" not in step.path and _KEEP_SHELL.issuperset(step.wrappers)


def assignment(word: str) -> tuple[str, str]:
    name, _, value = word.partition("=")
    return name, Unresolved(value) if isinstance(word, Unresolved) else value


def step_of(words: Sequence[str], directory: str) -> Step:
    """Build the step for the program that the words run, with its wrappers set aside."""
    wrappers: list[str] = []
    env: list[tuple[str, str]] = []
    while len(wrappers) < MAX_WRAPPERS and (name := _wrapper_name(words)):
        inner = _unwrap(WRAPPERS[name], words[name.count(" ") + 1 :], directory)
        if inner is None:
            break
        words, directory, assigned = inner
        wrappers.append(name)
        env += assigned
    path = words[0] if words else ""
    return Step(
        program=program_name(path),
        path=path,
        args=tuple(words[1:]),
        wrappers=tuple(wrappers),
        env=tuple(env),
        directory=directory,
    )


def _wrapper_name(words: Sequence[str]) -> str | None:
    if not words or (first := program_name(words[0])) not in _FIRST_WORDS:
        return None
    for length in (1, 2, 3):
        if (name := " ".join((first, *words[1:length]))) in WRAPPERS:
            return name if WRAPPERS[name].flags is None or is_system(words[0]) else None
    return None


def _unwrap(
    wrapper: Wrapper, words: Sequence[str], directory: str
) -> tuple[Sequence[str], str, list[tuple[str, str]]] | None:
    at, valued, chdir = 0, wrapper.valued.split(), wrapper.chdir.split()
    while at < len(words) and words[at].startswith("-"):
        word, at = words[at], at + 1
        name, value = assignment(word)
        if word == "--":
            break
        if name in valued or name in chdir:
            if name == word and at < len(words):
                value, at = words[at], at + 1
            directory = locate(directory, value) if name in chdir else directory
        elif not (wrapper.flags is None or word in wrapper.flags.split() or word[:2] in valued):
            return None
    at += wrapper.operands
    env = []
    while at < len(words) and ASSIGNMENT.match(words[at]):
        env.append(assignment(words[at]))
        at += 1
    return (words[at:], directory, env) if at < len(words) else None
