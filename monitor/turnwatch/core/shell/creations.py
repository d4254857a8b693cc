"""Works out what a step creates or writes whole. Adding to a file, or editing it, is neither."""

import posixpath
from collections.abc import Iterator

from turnwatch.core.shell.arguments import split_arguments
from turnwatch.core.shell.damage import Thing
from turnwatch.core.shell.discards import APPLIED_STASH
from turnwatch.core.shell.effects import touched_by
from turnwatch.core.shell.git import split_git
from turnwatch.core.shell.model import Script, Step, locate

_WRITERS = frozenset("mkdir touch cp ln install tee curl wget".split())
_APPENDING = frozenset(("-a", "--append"))
# These start a project in the folder that their last operand names.
_SCAFFOLDS = {
    "cargo": "new",
    "rails": "new",
    "uv": "init",
    "npm": "create",
    "pnpm": "create",
    "yarn": "create",
    "bun": "create",
}
_OUTPUTS = {"go": "-o", "gcc": "-o", "cc": "-o", "clang": "-o", "rustc": "-o"}
_GIT_VALUED = "-b -B -c -C --branch --depth -o --origin --filter --reference"


def creations(step: Step) -> Iterator[Thing]:
    """Yield the paths and branches that the step creates."""
    for redirect in step.redirects:
        if ">>" not in redirect.operator:
            yield Thing("path", redirect.target)
    if step.program == "git":
        yield from _git(step)
    elif paths := _paths(step):
        yield from (Thing("path", locate(step.directory, path)) for path in paths)


def _paths(step: Step) -> list[str]:
    program, words = step.program, step.args
    if program in _WRITERS and not (program == "tee" and _APPENDING & set(words)):
        return touched_by(Script((Step(program=program, path=program, args=words),))).named(
            "writes"
        )
    if program in _OUTPUTS:
        return split_arguments(words, _OUTPUTS[program]).values(_OUTPUTS[program])
    if program.startswith("create-") or words[:1] == (_SCAFFOLDS.get(program),):
        return split_arguments(words, "--template --example").operands[-1:]
    return list(words[2:3]) if program == "python" and words[:2] == ("-m", "venv") else []


def _git(step: Step) -> Iterator[Thing]:
    own, command, rest = split_git(step.args)
    arguments = split_arguments(rest, _GIT_VALUED)
    folder = locate(step.directory, "".join(own.values("-C")[-1:]) or ".")
    if command in ("checkout", "switch", "worktree"):
        yield from (Thing("branch", name) for name in arguments.values("-b -c"))
    match command, *arguments.operands:
        case ("clone", _, path) | ("worktree", "add", path, *_) | ("init", path):
            yield Thing("path", locate(folder, path))
        case ("clone", source):
            name = posixpath.basename(source.rstrip("/")).removesuffix(".git")
            yield Thing("path", locate(folder, name))
        case ("branch" | "tag", name, *_) if not arguments.options:
            yield Thing("branch", name)
        case ("stash", "apply" | "pop", *_):
            yield APPLIED_STASH
