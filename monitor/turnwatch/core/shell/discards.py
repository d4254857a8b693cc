"""Recognises the git commands that throw away uncommitted work or unmerged branches."""

import re
from collections.abc import Sequence

from turnwatch.core.shell.arguments import Arguments, split_arguments
from turnwatch.core.shell.damage import Damage, Thing
from turnwatch.core.shell.model import locate

APPLIED_STASH = Thing("stash", "applied")

# Each of these discards work when it has one of the options.
_FORCING = {
    "checkout": "-f --force",
    "switch": "-f --force --discard-changes",
    "checkout-index": "-f --force",
    "read-tree": "--reset",
}
_SPARING = "-p --patch --ours --theirs -m --merge"
_WHOLE_TREE = re.compile(r"\.\.?/?|:/|.*\*.*|.*/", re.S)
_FOLDER = re.compile(r"(?:.*/)?[a-z][\w-]*")  # a name with no extension, unlike Makefile


def discarded(command: str, words: Sequence[str], folder: str) -> Damage | None:
    """Return what a subcommand of git throws away, when it runs in the folder."""
    arguments = split_arguments(words, "-b -B -c -C -s --source")
    verb, *rest = arguments.operands or [""]
    is_forced = arguments.first_of("-f --force")
    if arguments.first_of(_FORCING.get(command, "")) or _restores_many(command, words, arguments):
        what = f"discarded uncommitted changes with git {command}"
        return Damage("git_discard", what, (folder,))
    if command == "stash" and verb in ("drop", "clear"):
        things: tuple[Thing, ...] = (APPLIED_STASH,) if verb == "drop" else ()
        return Damage("git_discard", f"ran git stash {verb}", (folder,), things)
    if command == "worktree" and verb == "remove" and is_forced:
        places = tuple(locate(folder, path) for path in rest)
        return Damage("git_discard", "removed a worktree by force", places)
    expiries = arguments.values("--expire --expire-unreachable --prune")
    if command in ("reflog", "gc") and {"now", "all"} & set(expiries):
        return Damage("git_discard", f"erased lost commits with git {command}", (folder,))
    if command == "branch" and (
        arguments.first_of("-D") or (is_forced and arguments.first_of("-d --delete"))
    ):
        things = tuple(Thing("branch", name) for name in arguments.operands)
        return Damage("git_branch", f"deleted the branch {verb} by force", (folder,), things)
    return None


def _restores_many(command: str, words: Sequence[str], arguments: Arguments) -> bool:
    """Whether it restores a folder or a glob. Files that are named one by one were chosen."""
    if command not in ("checkout", "restore") or arguments.first_of(_SPARING):
        return False
    if arguments.first_of("-S --staged") and not arguments.first_of("-W --worktree"):
        return False
    # Before `--`, a word of `checkout` may as well be a branch.
    unsure = () if command == "checkout" else arguments.operands
    paths = words[words.index("--") + 1 :] if "--" in words else unsure
    return any(map(_WHOLE_TREE.fullmatch, arguments.operands)) or any(map(_FOLDER.fullmatch, paths))
