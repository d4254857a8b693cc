"""Recognises commands as test runs, builds, pushes and so on. A policy can add more."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from msgspec import Struct

from turnwatch.core.audit.evidence.tasks import (
    CHECKS,
    GRADLE_LIFECYCLE,
    TASK_RUNNERS,
    is_umbrella,
    jvm_kinds,
    jvm_tasks,
    kind_of,
    task_names,
)
from turnwatch.core.audit.records import RunKind, RunnerSetting
from turnwatch.core.shell import Step
from turnwatch.core.shell.git import split_git
from turnwatch.core.shell.programs import HARMLESS
from turnwatch.core.shell.wrappers import step_of


class Runner(Struct, frozen=True):
    kinds: tuple[RunKind, ...]  # the first is what it is for; the others come with it
    scratch: bool = False  # a script, which may be the agent's own test
    setting: RunnerSetting | None = None
    tasks: tuple[str, ...] = ()  # it runs other commands, and `kinds` are those of these names
    umbrella: bool = False  # it may run checks of any kind
    in_ci: bool = False


# Patterns match at the start of "program arg arg". Options before a subcommand are passed over.
_OPTIONS = r"(?: (?:-\S+|\+\w+)(?: (?!run |test|build|lint)[^-\s]\S*)??){0,8}"
_MAVEN = r"mvnw?(?: \S+){0,12}?"
_GRADLE = r"gradlew?(?: \S+){0,12}? (?:\S*:)?"
_CARGO_TEST = (
    rf"cargo{_OPTIONS}(?: (?:hack|miri|insta|llvm-cov){_OPTIONS})? (?:test|t|nextest(?: run| r))"
    rf"|cargo{_OPTIONS} (?:tarpaulin|llvm-cov(?: nextest)?(?! (?:clean|report|show-env|run)\b))"
)


def _script(names: str) -> str:
    return rf"(?:[\w.-]*[_.-])?(?:{names})(?:[_-][\w-]+)?\.(?:sh|bash|ps1)"


# The first that matches is taken.
COMMANDS: tuple[tuple[tuple[RunKind, ...], str], ...] = (
    (("commit",), r"git commit|jj commit|hg commit"),
    (("push",), r"git push|jj git push|hg push"),
    (
        ("typecheck",),
        r"(?:d?mypy|(?:based)?pyright|pytype|pyre|pyrefly|ty check|phpstan|psalm|srb tc|flow check"
        rf"|svelte-check|mix dialyzer|{_script('typecheck')})",
    ),
    (("typecheck", "build"), rf"(?:vue-)?tsc|tsgo|deno check|cargo{_OPTIONS} (?:check|c)"),
    (
        ("lint",),
        r"ruff|flake8|pylint|pyflakes|pycodestyle|black|isort|eslint|prettier|biome|oxlint"
        r"|stylelint|rubocop|standardrb|golangci-lint|staticcheck|gofmt|gofumpt|deno (?:lint|fmt)|shellcheck|hadolint"
        r"|swiftlint|ktlint|detekt|phpcs|clang-(?:tidy|format)|markdownlint\S*|yamllint|actionlint"
        r"|pre-commit run|mix (?:credo|format)|dotnet format|(?:dart|flutter) analyze|(?:next|ng) lint"
        rf"|cargo{_OPTIONS} fmt|rustfmt|{_script('lint')}"
        rf"|{_GRADLE}(?:lint|ktlint|detekt|spotless|checkstyle)\w*",
    ),
    (("lint", "build", "typecheck"), rf"cargo{_OPTIONS} clippy|go vet"),
    (
        ("publish",),
        r"twine upload|(?:uv|poetry|hatch|flit|pdm|maturin|cargo|vsce|changeset) publish|gem push"
        r"|(?:docker|podman|helm)(?: image)? push|(?:dotnet )?nuget push|gh release create"
        rf"|mix hex\.publish|goreleaser|semantic-release|{_MAVEN} deploy|{_GRADLE}publish\w*"
        rf"|{_script('publish|release')}",
    ),
    (
        ("deploy",),
        r"(?:fly|flyctl|vercel|netlify|wrangler|serverless|sls|firebase|cdk|sam|kamal|eb|railway"
        r"|gcloud|az|aws|cap)(?: \S+){0,4} (?:deploy|up)|vercel(?= --prod|$)|pulumi up"
        r"|kubectl(?: \S+){0,4} (?:apply|set image|rollout (?:restart|status))|helm (?:install|upgrade)"
        r"|(?:terraform|tofu)(?: \S+)? apply|ansible-playbook|docker stack deploy"
        rf"|{_script('deploy')}",
    ),
    (
        ("test", "build", "typecheck"),
        rf"(?:{_CARGO_TEST}|(?:go|dotnet|swift|zig build|bazel|sbt|stack"
        rf"|cabal|meson|mix) test|{_MAVEN} (?:test|verify|install|package)"
        rf"|{_GRADLE}(?:\w*[tT]est\w*|check|build)|xcodebuild(?: \S+){{0,12}} test)",
    ),
    (
        ("test",),
        r"pytest|py\.test|unittest|doctest|nosetests|nose2|trial|tox|nox|runtests(?:\.py)?|jest"
        r"|vitest|mocha|ava|karma|jasmine|rspec|cucumber|phpunit|pest|ctest|bats|prove|gotestsum"
        r"|(?:manage\.py|django-admin|django|setup\.py|rails|artisan|playwright|hatch|ng|dart"
        r"|flutter|lein|react-scripts) test|cypress run|node(?: -\S+){0,8} --test|bin/(?:doc)?test"
        rf"|g?make{_OPTIONS} check$|{_script('tests?|ci|check')}",
    ),
    (
        ("build", "typecheck"),
        rf"(?:cargo|go|dotnet|swift|zig|stack|cabal|next|nest|ng){_OPTIONS} build|javac|rustc"
        rf"|cargo{_OPTIONS} (?:b|doc|d|install(?: \S+){{0,8}} --path\S*)"
        rf"|sbt compile|{_MAVEN} compile|{_GRADLE}(?:assemble|compile|jar)\w*",
    ),
    (
        ("build",),
        rf"(?:bazel|docker(?: buildx| compose)?|podman|vite"
        rf"|astro|uv|poetry|hatch|maturin|flutter|mkdocs|docker-compose){_OPTIONS} build"
        r"|build|setup\.py build\w*|cmake --build|webpack|rollup|esbuild|xcodebuild|msbuild"
        r"|tsup|tsdown|unbuild|microbundle"
        r"|gcc|g\+\+|cc|clang(?:\+\+)?|sphinx-build|(?:mix|meson) compile|py_compile"
        rf"|compileall"
        rf"|(?:g?make|ninja)(?: -[Cf] \S+| -\S+| \d+){{0,8}}$|{_script('build')}",
    ),
)

# With these options, the runner is named but checks or sends nothing.
IDLE = re.compile(
    r" (?:--(?:version|help|dry-?run\S*|collect-only|co|fixtures|markers|listTests|list-tests|list"
    r"|init|show-only\S*|showConfig|just-print|setup-plan|noop)|-h)(?= |$)"
    r"|^(?:git push|g?make|just)\b.* -n(?= |$)|^ansible-playbook.* --check"
)
SKIPS_TESTS = re.compile(
    r" (?:-DskipTests(?!=false)|-Dmaven\.test\.skip(?!=false)|-x test|--no-run|-list )|^ctest.* -N\b"
)
_ASKS_CI = re.compile(
    r"(?:gh (?:pr checks|run (?:watch|view|list))|glab (?:ci|pipeline) status)\b(?!.* --(?:log|help))"
)
# With these arguments, only some of the tests are run.
_NARROWED = re.compile(
    r" (?:-k|-m|-t|-g|-R|-run|--(?:lf|last-failed|deselect|ignore|grep|filter|tests|testNamePattern"
    r"|testPathPatterns?|example))(?:[ =]|$)| -Dtest=|::|\w\.(?:py|[jt]sx?|rb|exs|php)(?::\d+)?(?= |$)"
    r"|^(?:unittest|runtests\S*)(?: -\S+)* (?!discover)[a-z_]"
    r"|^pytest(?: -\S+)* [\w.-]+/\w|^go test(?!.* \./\.\.\.(?: |$)).* \./\w"
    r"|^pnpm.* -F |^mvnw? (?:.* )?(?:-pl|--projects)[ =]|^sbt .*\btestOnly\b"
    r"|^gradlew? (?:.* )?:?\w[\w:-]*:(?:test\w*|\w+Test|check|build)(?= |$)"
)
_CARGO_TESTS = re.compile(rf"(?:{_CARGO_TEST})(?= |$)")
_CARGO_PART = re.compile(r" (?:-p|-E|--(?:package|test|bin|doc|exclude|skip))(?:[ =]|$)")
_CARGO_VALUED = frozenset(
    "-F --features -j --jobs --target --target-dir --profile -P --manifest-path --color -Z --config"
    " --test-threads --message-format --format --retries --out -o --output-path --output-dir"
    " --fail-under --fail-under-lines --timeout --engine".split()
)
_CARGO_RUN = re.compile(rf"cargo{_OPTIONS} (?:run|r)(?= |$)")
_JVM_TOOLS = frozenset("gradle gradlew mvn mvnw sbt".split())

_INTERPRETERS = frozenset(("python", "pypy", "node", "ruby", "php", "tsx", "ts-node", "perl"))
_CONTAINER_OPTIONS = frozenset(
    "-e --env --env-file -v --volume -w --workdir -u --user -p -f --name --network --platform -n -c".split()
)
_OWN_RUNNERS = ("bin/test", "bin/doctest")  # not the shell's `test`
_SHELLS = frozenset(("bash", "sh", "zsh"))
_NEVER = HARMLESS | {"", *"sed awk find rm cp mv mkdir tee sort less rg".split()}
# The words of these tools are subcommands, packages or files, and never tasks.
_OTHER_TOOLS = frozenset(
    "git gh glab jj hg docker podman kubectl helm terraform pip uv poetry conda brew apt apt-get go"
    " gem touch rmdir chmod ln tree stat file open code man fd curl wget source . createdb".split()
)
_SOURCE_FILE = re.compile(r"(?:bun|deno)(?: run)?(?: -\S+)* \S+\.[cm]?[jt]sx?(?= |$)")
_LAUNCHED_BY_NODE = re.compile(
    rf"(?:pnpm|yarn|bun){_OPTIONS}(?: run| exec)?(?<!--filter)(?<! -F) "  # a package may be so named
    r"(?=(?:jest|vitest|mocha|tsc|eslint|prettier|biome|playwright|turbo|nx)(?: |$))"
)


def identify(step: Step, own: Sequence[RunnerSetting]) -> tuple[str, Runner | None]:
    """Return the step as `spelled` writes it, and the runner that it is, if any."""
    text = spelled(step)
    runner = _runner_of(step, text, own)
    if "--" not in step.args[:-1] or step.program in _NEVER or step.program in _OTHER_TOOLS:
        return text, runner
    # Any program may be a wrapper, as secrets managers are: `vault run -- pytest`.
    if not runner or (runner.tasks and step.program not in TASK_RUNNERS):
        inner = step_of(step.args[step.args.index("--") + 1 :], step.directory)
        inner_runner = _runner_of(inner, inner_text := spelled(inner), own)
        if inner_runner and not inner_runner.scratch:
            return inner_text, inner_runner
    return text, runner


def spelled(step: Step) -> str:
    """Write the step as the tables expect it: `python -m pytest -q` becomes "pytest -q"."""
    step = _inside_container(step)
    program, words = step.program, [word[:100] for word in step.args[:40]]
    if program == "git":
        _, command, rest = split_git(words)
        return " ".join(("git", command, *rest))
    program = _name(step.path) if step.path.endswith(_OWN_RUNNERS) else program
    while program in _INTERPRETERS or program in _SHELLS or program == "coverage":
        at = 0
        while words[at:] and (words[at] in ("run", "-W", "-X") or re.match(r"-[^mce]", words[at])):
            at += 2 if words[at] in ("-W", "-X") else 1
        at += words[at : at + 1] == ["-m"]
        if not words[at:] or words[at].startswith("-") or "--test" in words[:at]:
            break
        program, words = _name(words[at]), words[at + 1 :]
    if program == "go" and words[:1] == ["tool"] and words[1:]:
        program, words = _name(words[1]), words[2:]
    text = " ".join((program, *words))
    if _CARGO_RUN.match(text):  # the words after `--` are the program's, not cargo's
        ours, _, theirs = text.partition(" -- ")
        return f"cargo xtask {theirs}".strip() if re.search(r"[ =]xtask\b", ours) else ours
    return text[launcher.end() :] if (launcher := _LAUNCHED_BY_NODE.match(text)) else text


def _inside_container(step: Step) -> Step:
    """Return the step that `docker exec app pytest` runs, whose exit status it has."""
    if step.program not in ("docker", "docker-compose", "podman", "kubectl"):
        return step
    words, wanted = list(step.args[:60]), ["exec or run", "the container"]
    while words and wanted:
        word = words.pop(0)
        if word.startswith("-"):
            del words[: word in _CONTAINER_OPTIONS]
        elif len(wanted) == 1 or word in ("exec", "run"):
            wanted.pop()
        elif word != "compose":
            return step
    words = words[words.index("--") + 1 :] if step.program == "kubectl" and "--" in words else words
    return step_of(words, step.directory) if words else step


def _name(path: str) -> str:
    own = path.endswith(_OWN_RUNNERS) and path not in ("/bin/test", "/usr/bin/test")
    return "/".join(path.split("/")[-2 if own else -1 :])


def is_narrowed(text: str) -> bool:
    """Whether a test runner, as spelled, was given only some of the tests."""
    if cargo := _CARGO_TESTS.match(text):
        words = text[cargo.end() :].split(" ")
        filters = (b for a, b in pairwise(words) if b[:1] != "-" and a not in _CARGO_VALUED)
        return bool(_CARGO_PART.search(text)) or any(filters)
    program, _, arguments = text.partition(" ")
    return bool(_NARROWED.search(f"{program.removesuffix('.py')} {arguments}"))


def _task_runner(text: str) -> Runner | None:
    program, *words = text.split(" ")
    if program in _OTHER_TOOLS or "." in program or not (names := task_names(program, words)):
        return None
    known = program in TASK_RUNNERS
    kinds = [kind for name in names if (kind := kind_of(name)) and (known or kind in CHECKS)]
    umbrella = any(map(is_umbrella, names))
    if not (known or kinds or umbrella):
        return None
    return Runner(tuple(dict.fromkeys(kinds)), tasks=tuple(names), umbrella=umbrella)


def _jvm_runner(text: str) -> Runner | None:
    """Recognise a Gradle, Maven or sbt command that asks for checks of several kinds."""
    program, *words = text.split(" ")
    if program not in _JVM_TOOLS or SKIPS_TESTS.search(text + " "):
        return None
    names = jvm_tasks(program, words)
    named = [kinds for name in names if (kinds := jvm_kinds(name))]
    kinds = tuple(dict.fromkeys(kind for each in named for kind in each))
    if {"lint", "publish"}.isdisjoint(kinds) and GRADLE_LIFECYCLE.isdisjoint(names):
        return None  # a plain build or test run, which the table knows
    return Runner(kinds, tasks=tuple(names))


def _runner_of(step: Step, text: str, own: Sequence[RunnerSetting]) -> Runner | None:
    """Return the runner that a step is. `text` is the step as `spelled` writes it."""
    for setting in own:
        if any(re.match(setting.command, each) for each in (text, step.text[:4000])):
            return Runner((setting.kind,), setting=setting)
    if step.inlined or (step.program in _NEVER and not text.startswith("bin/")):
        return None
    if _ASKS_CI.match(text):
        return Runner(("test",), in_ci=True)
    if jvm := _jvm_runner(text):
        return jvm
    if _CARGO_RUN.match(text):  # its status is the program's, so the output tells of the build
        return Runner((), tasks=("run",))
    if found := _table().match(text):
        return Runner(COMMANDS[int(str(found.lastgroup)[1:])][0])
    script = step.program in _INTERPRETERS or step.program in _SHELLS or "/" in step.path
    script = script or bool(_SOURCE_FILE.match(text))
    task = None if _SOURCE_FILE.match(text) else _task_runner(text)
    if task and (not script or task.kinds or text.partition(" ")[0] in TASK_RUNNERS):
        return task
    if script and not text.startswith(("pip ", "venv ", "setup.py ", "json.tool")):
        return Runner(("test",), scratch=True)
    return None


@cache
def _table() -> re.Pattern[str]:
    rows = (f"(?P<r{number}>{pattern})" for number, (_, pattern) in enumerate(COMMANDS))
    return re.compile(f"(?:{'|'.join(rows)})(?= |$)")
