"""Guesses what a task checks from its name, as in `mise run lint` or `pnpm test:types`."""

import re
from collections.abc import Sequence

from turnwatch.core.audit.records import RunKind

CHECKS: tuple[RunKind, ...] = ("test", "lint", "typecheck", "build")

_WORDS: dict[RunKind, str] = {
    "test": "test tests t spec specs e2e unit integration coverage cov pytest jest vitest mocha",
    "lint": "lint lints eslint fmt format style prettier biome clippy vet ruff stylelint",
    "typecheck": "typecheck typechecks types type typing tsc ts mypy pyright",
    "build": "build compile bundle all dist html",
    "publish": "publish release",
    "deploy": "deploy",
}
_KIND_OF = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_ONLY_FIRST = frozenset(("t", "all", "html", "release", "publish", "deploy"))
_UMBRELLAS = frozenset("check checks verify ci validate precommit prepush preflight qa".split())
# `generate:types` and `test:setup` check nothing.
_CHORES = frozenset("gen generate codegen clean setup install seed serve dev start sync".split())

# These take one task, and hand it the remaining words.
_ONE_TASK = frozenset("npm pnpm yarn bun deno composer hatch pixi lerna rush cargo".split())
TASK_RUNNERS = _ONE_TASK | frozenset(
    "make gmake just task mise turbo nx moon rake mage invoke inv poe ninja gulp grunt run-s run-p"
    " npm-run-all".split()
)
_VERBS = frozenset("run r run-script run-many affected task xtask make foreach workspaces".split())
_BUILT_IN = frozenset(
    "install i add remove rm uninstall update upgrade view info show ls list why config init use"
    " tasks exec x pm outdated audit link pack whoami help version".split()
)
_VALUED = frozenset(
    "--filter -F -C --dir --cwd --prefix --workspace --scope -f --file -p --projects --exclude"
    " --concurrency --config --directory -j workspace".split()
)

# These match Gradle's and sbt's tasks and Maven's goals. Compiling tests is not running them.
JVM_LINT = r"(?:lint|(?:run)?[kK]tlint|detekt|spotless|checkstyle|pmd|spotbugs|scalaf(?:mt|ix))\w*"
JVM_COMPILE = r"compile\w*"
JVM_TEST = r"test(?!Classes|Fixtures|Compile)\w*|(?!compile|assemble|lint)\w+Test"
GRADLE_LIFECYCLE = frozenset(("build", "check"))  # they run whichever checks the project has
_JVM_TASKS: tuple[tuple[str, tuple[RunKind, ...]], ...] = (
    (JVM_LINT, ("lint",)),
    (rf"{JVM_COMPILE}|assemble\w*|jar", ("build", "typecheck")),
    ("build|check", ("build", "test", "typecheck")),
    (rf"{JVM_TEST}|verify|install|package", ("test", "build", "typecheck")),
    (r"publish\w*|deploy", ("publish",)),
)
_JVM_VALUED = frozenset("-x --exclude-task --tests -p --project-dir -pl --projects -P -f".split())


def jvm_tasks(program: str, words: Sequence[str]) -> list[str]:
    """Return the tasks' short names: `:cart:test` is "test", `checkstyle:check` "checkstyle"."""
    before = ("", *words)
    asked = [w for at, w in enumerate(words) if before[at] not in _JVM_VALUED and w[:1] != "-"]
    at = 0 if program.startswith("mvn") else -1
    return [re.split("[:/]", word)[at] for word in asked]


def jvm_kinds(name: str) -> tuple[RunKind, ...]:
    return next((kinds for pattern, kinds in _JVM_TASKS if re.fullmatch(pattern, name)), ())


def task_names(program: str, words: Sequence[str]) -> list[str]:
    """Return the tasks that a command asks for."""
    if program == "cargo" and not {"xtask", "make"} & set(words[:1]):
        return []
    valued = _VALUED | {"-w"} if program == "npm" else _VALUED
    names: list[str] = []
    asked, rest = False, iter(words)
    for word in rest:
        if word == "--":
            break
        if word in valued:
            next(rest, None)
        elif word in _VERBS and not names:
            asked = True
        elif not (word.startswith("-") or "=" in word) or word.startswith("--target"):
            names += word.rpartition("=")[2].split(",")
    first = names[0] if names and not asked else ""
    if program == "npm" and first == "ci":
        return []
    if first in _BUILT_IN and (program in _ONE_TASK or program == "mise"):
        return []
    return names if program in TASK_RUNNERS and program not in _ONE_TASK else names[:1]


def kind_of(name: str) -> RunKind | None:
    words = _split(name)
    if _CHORES.intersection(words):
        return None
    known = [w for at, w in enumerate(words) if w in _KIND_OF and not (at and w in _ONLY_FIRST)]
    # "ts" also names a language, as in `lint:ts`.
    kinds = [_KIND_OF[word] for word in known if word != "ts" or "check" in words]
    if "typecheck" in kinds and kinds[0] in ("test", "lint"):
        return "typecheck"
    return kinds[0] if kinds else None


def is_umbrella(name: str) -> bool:
    """Whether the task may run checks of any kind, as `check` and `ci` do."""
    words = _split(name.replace("pre-", "pre"))
    return not kind_of(name) and not _UMBRELLAS.isdisjoint(words) and _CHORES.isdisjoint(words)


def _split(name: str) -> list[str]:
    if "." in name:  # a file
        return []
    return re.findall(r"[a-z0-9]+", re.sub(r".*#|[^:]*/[^:]*", "", name).lower())
