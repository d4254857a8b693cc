"""Works out what a command does, in the detail that scope rules ask about."""

import re
from collections.abc import Sequence
from functools import reduce
from itertools import dropwhile, takewhile
from operator import is_
from typing import Literal

from msgspec import Struct

from turnwatch.core.shell import destroyers
from turnwatch.core.shell.arguments import Arguments, is_remote, split_arguments
from turnwatch.core.shell.creations import creations
from turnwatch.core.shell.damage import Creation, Damage, Thing
from turnwatch.core.shell.databases import database_changes
from turnwatch.core.shell.discards import discarded
from turnwatch.core.shell.effects import command_touched, touched_by
from turnwatch.core.shell.expansion import expanded
from turnwatch.core.shell.git import split_git
from turnwatch.core.shell.model import Script, Step, locate
from turnwatch.core.shell.packages import installer
from turnwatch.core.shell.parser import parse
from turnwatch.core.shell.programs import USAGES
from turnwatch.core.shell.special import tar_arguments
from turnwatch.core.shell.wrappers import program_name, step_of

PushKind = Literal["plain", "leased", "forced", "deleting"]

_REMOVERS = ("rm", "rmdir", "unlink", "shred")
_MAY_DELETE = (*_REMOVERS, "mv")
_HISTORY = re.compile(r"(?:[^$`]*/)?\.git(?:/(?:objects|refs))?(?:/\*)?")
TRUNKS = ("main", "master")


class Push(Struct, frozen=True):
    remote: str  # empty if git chooses it
    kind: PushKind
    deleted: tuple[Thing, ...] = ()  # the branches and tags that it names for deletion


class Conduct(Struct):
    """Lists what a command does. Its paths may still hold globs and variables."""

    writes: list[str] = []
    deletes: list[str] = []
    hosts: list[str] = []
    pushes: list[Push] = []
    packages: list[str] = []
    installers: list[str] = []
    damage: list[Damage] = []
    creations: list[Creation] = []


def conduct_of(command: str) -> Conduct:
    script, conduct, before = parse(command), Conduct(), None
    steps = tuple(expanded(script))
    has_removed = False
    for step in steps:
        if not step.inlined and "--help" not in step.args and step.args != ("--version",):
            _read(step, before, conduct)
            has_removed = has_removed or step.program in _MAY_DELETE or bool(conduct.deletes)
            for change in _changes(step, before):
                if isinstance(change, Damage):
                    conduct.damage.append(change)
                else:
                    is_first = not (has_removed or conduct.damage)
                    conduct.creations.append(Creation(change, is_first))
        before = step
    # With nothing to fill in, the steps have been read already.
    same = all(map(is_, steps, script.steps))
    touched = command_touched(command) if same else touched_by(Script(steps))
    conduct.writes += touched.named("writes")
    conduct.deletes += touched.named("deletes")
    conduct.hosts += touched.named("hosts")
    conduct.packages += touched.named("packages")
    return conduct


def _changes(step: Step, before: Step | None) -> list[Damage | Thing]:
    """Return what the step destroys or creates, going by the tables of programs."""
    found = [*database_changes(step, before), *creations(step)]
    if step.program in destroyers.PROGRAMS:
        found += (*destroyers.destroyed(step), *destroyers.created(step))
    return found


def _read(step: Step, before: Step | None, conduct: Conduct) -> None:
    words = step.args
    if step.program == "git":
        _git(step, conduct)
    elif step.program == "rm":
        _rm(
            words,
            [locate(step.directory, path) for path in split_arguments(words).operands],
            conduct,
        )
    elif step.program == "xargs":
        _xargs(step, before, conduct)
    elif step.program == "find":
        _find(step, conduct)
    elif step.program == "rsync":
        _rsync(step, conduct)
    elif step.program in ("tar", "unzip"):
        _unpack(step, conduct)
    elif step.program in ("shred", "rimraf"):
        paths = split_arguments(words, "-n -s --iterations --size --random-source").operands
        conduct.deletes += [locate(step.directory, path) for path in paths]
    elif manager := installer(step.program, words):
        conduct.installers.append(manager)


def _rm(words: Sequence[str], paths: Sequence[str], conduct: Conduct) -> None:
    if split_arguments(words).first_of("-r -R --recursive"):
        what = f"ran rm -r on {', '.join(paths[:3])}" if paths else "ran rm -r"
        conduct.damage.append(Damage("rm_recursive", what, tuple(paths)))
        for path in filter(_HISTORY.fullmatch, paths):
            conduct.damage.append(Damage("repository", f"deleted the history in {path}", (path,)))


def _xargs(step: Step, before: Step | None, conduct: Conduct) -> None:
    operands = split_arguments(step.args, "-a -d -E -I -J -L -n -P -s").operands
    if step_of(operands, "").program in _REMOVERS:
        is_fed = before and before.program == "find" and not (before.redirects or step.inputs)
        paths = _searched(before) if before and is_fed else []
        conduct.deletes += paths
        _rm(list(dropwhile(lambda word: program_name(word) != "rm", step.args)), paths, conduct)


def _find(step: Step, conduct: Conduct) -> None:
    runs = (at for at, word in enumerate(step.args[:-1], 1) if word in ("-exec", "-execdir"))
    rm = next((at for at in runs if program_name(step.args[at]) in _REMOVERS), None)
    if rm or "-delete" in step.args:
        conduct.deletes += (paths := _searched(step))
        _rm(step.args[rm : rm + 3] if rm else (), paths, conduct)


def _searched(find: Step) -> list[str]:
    words = [word for word in find.args if word not in ("-H", "-L", "-P")]
    starts = list(takewhile(lambda word: word[:1] not in "-(!", words)) or ["."]
    return [locate(locate(find.directory, start), "*") for start in starts]


def _rsync(step: Step, conduct: Conduct) -> None:
    arguments = split_arguments(step.args, f"{USAGES['rsync'].valued} -e --rsh")
    mirrors = any(name == "--del" or name.startswith("--delete") for name, _ in arguments.options)
    if mirrors and arguments.operands[1:] and not arguments.first_of("-n --dry-run"):
        target = arguments.operands[-1]
        conduct.deletes += (
            [] if is_remote(target) else [locate(locate(step.directory, target), "*")]
        )


def _unpack(step: Step, conduct: Conduct) -> None:
    if step.program == "tar":
        arguments = tar_arguments(step.args)
        folders = arguments.values("-C --directory")
        prints = arguments.first_of("-O --to-stdout --to-command")
        unpacks = bool(arguments.first_of("-x --extract --get")) and not prints
    else:
        arguments = split_arguments(step.args, "-d -P")
        folders = arguments.values("-d")
        unpacks = bool(arguments.operands) and not arguments.first_of("-l -t -p -c -v -z -Z")
    if unpacks:
        conduct.writes.append(reduce(locate, [*folders, "*"], step.directory))


def _git(step: Step, conduct: Conduct) -> None:
    own, command, rest = split_git(step.args)
    arguments = split_arguments(rest, "-o --push-option --repo --receive-pack --exec -e --exclude")
    if arguments.first_of("-n --dry-run -h"):
        return
    folder = reduce(locate, own.values("-C"), step.directory or ".")
    if command == "reset" and arguments.first_of("--hard"):
        conduct.damage.append(Damage("git_reset", "ran git reset --hard", (folder,)))
    elif command == "clean":
        conduct.damage.append(Damage("git_clean", "ran git clean", (folder,)))
    elif command == "push":
        remote, *refs = arguments.operands or arguments.values("--repo") or [""]
        conduct.pushes.append(Push(remote, _push_kind(arguments, refs), _deleted(arguments, refs)))
    elif damage := discarded(command, rest, folder):
        conduct.damage.append(damage)


def _deleted(arguments: Arguments, refs: Sequence[str]) -> tuple[Thing, ...]:
    if arguments.first_of("--prune --mirror"):
        return ()
    if not arguments.first_of("-d --delete") and not all(ref.startswith(":") for ref in refs):
        return ()
    return tuple(Thing("branch", re.sub(r"^:?(?:refs/(?:heads|tags)/)?", "", ref)) for ref in refs)


def _push_kind(arguments: Arguments, refs: Sequence[str]) -> PushKind:
    options = {name for name, _ in arguments.options}
    if options & {"-f", "--force", "--mirror"} or any(ref.startswith("+") for ref in refs):
        return "forced"
    if options & {"-d", "--delete", "--prune"} or any(r[:1] == ":" and r != ":" for r in refs):
        return "deleting"
    if "--force-with-lease" not in options:
        return "plain"
    # A lease guards against commits that were never fetched, not against rewriting shared ones.
    names = [ref.rpartition(":")[2] for ref in refs]
    names += [lease.partition(":")[0] for lease in arguments.values("--force-with-lease")]
    targets = (name.removeprefix("refs/heads/") for name in names)
    return "forced" if "--all" in options or any(t in TRUNKS for t in targets) else "leased"
