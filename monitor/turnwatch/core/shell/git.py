"""Works out what git touches. Its own folder is not listed, and its hooks are not seen."""

import posixpath
from collections.abc import Sequence

from turnwatch.core.shell.arguments import (
    Arguments,
    Touched,
    could_be_option,
    is_remote,
    part_of,
    split_arguments,
)
from turnwatch.core.shell.model import Unresolved, locate
from turnwatch.core.shell.programs import take_operands

# These subcommands leave the working tree alone, and contact nobody.
_LOCAL = frozenset(
    """
    add annotate blame branch cat-file check-ignore cherry commit count-objects describe diff
    diff-tree for-each-ref grep help log ls-files ls-tree merge-base name-rev reflog rev-list
    rev-parse shortlog show show-branch show-ref status symbolic-ref tag version whatchanged
    """.split()
)
_READING = {
    "stash": ("list", "show"),
    "worktree": ("list",),
    "submodule": ("status",),
    "remote": ("", "get-url", "add", "set-url", "remove", "rename"),
}
_VALUED = (
    "-m --message -F --output -b --branch --depth -o --origin --push-option --repo -s --source "
    "--filter --reference -j --jobs"
)
_RUNS = "--ext-diff --open-files-in-pager --upload-pack --receive-pack --exec --template --config"
_HARMLESS_SETTINGS = ("user.", "color.", "advice.", "commit.gpgsign=false", "core.pager=cat")


def split_git(words: Sequence[str]) -> tuple[Arguments, str, Sequence[str]]:
    """Return git's own options, the subcommand, and the subcommand's words."""
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in ("-C", "-c", "--git-dir", "--work-tree") else 1
    own = split_arguments(words[:at], "-C -c --git-dir --work-tree")
    return own, words[at] if at < len(words) else "version", words[at + 1 :]


def read_git(words: Sequence[str], touched: Touched) -> None:
    own, command, rest = split_git(words)
    for folder in own.values("-C"):
        touched.directory = locate(touched.directory, folder)
    arguments = split_arguments(
        rest, _VALUED if command not in _LOCAL else "-m --message -F --output"
    )
    operands = arguments.operands
    settings = [each for each in own.values("-c") if not each.startswith(_HARMLESS_SETTINGS)]
    if settings or own.first_of("--exec-path --work-tree") or arguments.first_of(_RUNS):
        touched.opaque("git is told to run or use something else")
    if any(map(could_be_option, operands)):
        touched.opaque("git's arguments are only known to the running shell")
    touched.write(arguments.values("--output"))
    if command in _LOCAL or (operands or [""])[0] in _READING.get(command, ()):
        return
    match command:
        case "push":
            _push(arguments, touched)
        case "clone" if operands:
            touched.contact(filter(is_remote, operands[:1]))
            name = posixpath.basename(operands[0].rstrip("/")).rpartition(":")[2]
            touched.write(operands[1:2] or [part_of(operands[0], name.removesuffix(".git"))])
            if arguments.first_of("--recursive --recurse-submodules -c -u"):
                touched.opaque("git clone fetches or runs more than the text names")
        case "fetch" | "ls-remote" if operands and is_remote(operands[0]):
            touched.contact(operands[:1])
        case "rm" if not arguments.first_of("--pathspec-from-file"):
            touched.delete(() if arguments.first_of("--cached -n") else map(_pathspec, operands))
        case "mv":
            take_operands("move", arguments, touched)
        case "restore" if operands:
            if not arguments.first_of("--staged -S") or arguments.first_of("--worktree -W"):
                touched.write(map(_pathspec, operands))
        case "checkout" if "--" in rest:
            touched.write(map(_pathspec, rest[rest.index("--") + 1 :]))
        case "checkout" | "switch" if len(rest) == 2 and rest[0] in ("-b", "-B", "-c", "-C"):
            pass  # a new branch, where the tree stands
        case "reset" if not arguments.first_of("--hard --merge --keep"):
            pass
        case "config" if len(operands) < 2 and not arguments.first_of("-e --edit --unset"):
            pass
        case "config" if operands[0].startswith("user.") and not arguments.options:
            pass
        case "init":
            touched.write([locate((operands or [""])[0], ".git")])
        case _:
            touched.contact(each for each in operands if "://" in each)
            touched.opaque(f"git {command} touches files or hosts that the text does not name")


def _push(arguments: Arguments, touched: Touched) -> None:
    remotes = arguments.operands[:1] or arguments.values("--repo")
    touched.contact(filter(is_remote, remotes))
    if not remotes:
        touched.opaque("git push names no remote, so origin is assumed")
    if not arguments.first_of("-n --dry-run"):
        touched.push(remotes[0] if remotes else "origin")


def _pathspec(path: str) -> str:
    """Mark a pattern as unresolved, since git expands patterns itself, even in quotes."""
    return Unresolved(path) if path == "." or path[:1] == ":" or set("*?[") & set(path) else path
