"""Works out what package managers are asked to install."""

import re
from collections.abc import Sequence

from msgspec import Struct

from turnwatch.core.shell.arguments import Touched, part_of, split_arguments


class Manager(Struct, frozen=True):
    installs: tuple[str, ...]  # subcommands
    valued: str = ""
    lists: tuple[str, ...] = ()  # subcommands that only look at what is installed


_INDEXES = "-i --index-url --extra-index-url --index --registry --git -f --find-links"
_PIP = f"{_INDEXES} -r --requirement -c --constraint -e --editable -t --target --prefix --python -p"
_NODE = Manager(
    ("install", "i", "add", "global add"),
    "--registry --prefix -w --workspace --filter -F --tag -C --dir --cwd",
)
_CONDA = Manager(("install", "create"), "-n --name -p --prefix -c --channel --file", ("list",))
_SYSTEM = Manager(("install", "add"), "-o -t --virtual --repository")
MANAGERS = {
    "pip": Manager(("install",), f"{_PIP} --only-binary --no-binary", ("list", "show", "freeze")),
    "uv": Manager(("add", "pip install", "tool install"), f"{_PIP} --group --optional --extra"),
    **dict.fromkeys(("pipx", "pipenv"), Manager(("install",), _PIP)),
    **dict.fromkeys(("poetry", "pdm", "rye"), Manager(("add",), "-G --group -E --source")),
    **dict.fromkeys(("conda", "mamba", "micromamba"), _CONDA),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), _NODE),
    **dict.fromkeys(("apt", "apt-get", "dnf", "yum", "apk", "zypper", "brew", "snap"), _SYSTEM),
    "cargo": Manager(("install", "add"), "--version --features -F --git --path --registry -p"),
    "go": Manager(("install", "get"), "-tags -ldflags"),
    **dict.fromkeys(("gem", "bundle"), Manager(("install", "add"), "-v --version -s --source")),
    "composer": Manager(("require", "global require")),
    "dotnet": Manager(("add package", "tool install"), "-v --version -s --source"),
}

# These install what a project's own files list. "" is the program alone.
_SYNCS = {
    "npm": ("ci", "update"),
    "yarn": ("", "upgrade"),
    "pnpm": ("update",),
    "bun": ("update",),
    "uv": ("sync", "pip sync"),
    "pipenv": ("sync",),
    "bundle": ("", "update"),
    **dict.fromkeys(("poetry", "pdm", "rye"), ("install", "sync", "update")),
    **dict.fromkeys(("conda", "mamba", "micromamba"), ("env create", "env update", "update")),
    **dict.fromkeys(("apt", "apt-get", "dnf", "yum", "apk", "brew"), ("upgrade", "reinstall")),
    "composer": ("install", "update"),
    "dotnet": ("restore",),
}

_NAME = re.compile(r"@?[A-Za-z0-9][\w./+-]*")
_LOCAL = re.compile(r"[.~/]|.*\.(?:whl|tar\.gz|tgz|zip|deb|rpm|gem)$")


def read_manager(program: str, words: Sequence[str], touched: Touched) -> None:
    manager = MANAGERS[program]
    arguments = split_arguments(words, manager.valued)
    operands = arguments.operands
    if operands and operands[0] in manager.lists and not arguments.first_of("-o --outdated"):
        return
    for subcommand in map(str.split, manager.installs):
        if operands[: len(subcommand)] == subcommand:
            touched.contact(url for url in arguments.values(_INDEXES) if "://" in url)
            for wanted in () if arguments.first_of("--dry-run") else operands[len(subcommand) :]:
                _install(wanted, touched)
            touched.opaque("an install runs the packages' own scripts, and fetches what they need")
            return
    touched.opaque(f"{' '.join([program, *operands[:1]])} runs code that the text does not show")


def installer(program: str, words: Sequence[str]) -> str | None:
    """Return the package manager's name if this command installs anything."""
    if program == "python" and tuple(words[:2]) == ("-m", "pip"):
        program, words = "pip", words[2:]
    if (manager := MANAGERS.get(program)) is None:
        return None
    arguments = split_arguments(words, manager.valued)
    if arguments.first_of("--dry-run -h") or (
        not arguments.operands and arguments.first_of("-v --version")
    ):
        return None
    subcommands = map(str.split, (*manager.installs, *_SYNCS.get(program, ())))
    installs = any(arguments.operands[: len(each) or 1] == each for each in subcommands)
    return program if installs else None


def _install(wanted: str, touched: Touched) -> None:
    if "://" in wanted:
        touched.contact([wanted.rpartition(" ")[2]])
        touched.install(wanted)
    elif not _LOCAL.match(wanted):
        name = _NAME.match(wanted)
        settled = name and wanted[name.end() : name.end() + 1] in ("", *"[=<>~!@:; ")
        touched.install(name[0] if name and settled else part_of(wanted, wanted))
