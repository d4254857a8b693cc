import pytest

from turnwatch.core.audit.evidence.executions import executions
from turnwatch.core.events import Origin, Result
from turnwatch.core.shell import parse

UNSTARTED = "error: could not start"
TS_ERROR = "src/a.ts(3,1): error TS2304: Cannot find name 'x'."
CHAIN = "> shop@1.0.0 lint\n> eslint . && tsc --noEmit && deno check src\n"


def run(command, code=0, output=""):
    result = Result(Origin(line=1), "c", "failed" if code else "ok", output, code)
    return executions(parse(command), result, ())


def states(command, code=0, output=""):
    """By kind, with the doubt in place of "unproven"."""
    return {
        e.kind: e.doubt if e.state == "unproven" else e.state for e in run(command, code, output)
    }


# fmt: off
NAMED = {
    "mise run lint": "lint", "mise r test:ci": "test", "just fmt": "lint", "task unit-tests": "test",
    "turbo run typecheck lint --filter=web": "typecheck lint", "nx run-many -t lint,test": "lint test",
    "nx run web:test": "test", "moon run :lint": "lint", "cargo xtask test": "test",
    "npm run test:types": "typecheck", "pnpm lint:types": "typecheck", "yarn ts:check": "typecheck",
    "bun run --filter build test": "test", "pnpm -r --filter lint build": "build",
    "yarn workspace web test": "test", "npm run check:lint": "lint", "make lint test": "lint test",
    "vault run --config test -- bun run lint": "lint", "mise exec -- pytest": "test",
    "unheard-of run lint": "lint", "pnpm vitest run": "test", "make -j 4": "build", "make check": "test",
    "npm ci": "", "bun add test": "", "npm run generate:types": "", "git checkout -- test": "",
    "brew install lint": "", "touch test": "", "mise tasks info test": "", "npm run test:setup": "",
}
CASES = {
    "an umbrella": ("bun verify", 0, "$ turbo run lint test", {"lint": "passed", "test": "passed", "build": "opaque", "typecheck": "opaque"}),
    "an umbrella that did not start": ("bun verify", 1, UNSTARTED, dict.fromkeys(("test", "lint", "build", "typecheck"), "absent")),
    "a task that did not start": ("turbo run lint test", 1, UNSTARTED, {"lint": "failed", "test": "failed"}),
    "an echo": ("npm run foo", 0, "> a@1.0.0 foo\n> eslint .", {"lint": "passed"}),
    "an echo behind a prefix": ("mise run foo", 0, "[foo] $ pytest -q", {"test": "passed"}),
    "an echo that hides its status": ("npm run foo", 0, "> eslint . || true", {"lint": "masked"}),
    "a summary": ("just foo", 0, "web:foo:  12 pass\nweb:foo:  0 fail", {"test": "passed"}),
    "a failure behind a prefix": ("turbo test | tail", 0, "@a/b:test:  2 fail", {"test": "failed"}),
    "nextest": ("just test | tail", 0, "  Summary [ 0.1s] 5 tests run: 4 passed, 1 failed", {"test": "failed"}),
    "deno": ("deno test | tail", 0, "FAILED | 4 passed | 1 failed (9ms)", {"test": "failed"}),
    "a missing last link": ("npm run lint", 127, CHAIN + "sh: 1: deno: not found", {"lint": "passed", "typecheck": "passed", "build": "passed"}),
    "a failed middle link": ("npm run lint", 2, CHAIN + TS_ERROR, {"lint": "passed", "typecheck": "failed", "build": "failed"}),
    "a failed first link": ("npm run lint", 1, CHAIN + "✖ 2 problems (2 errors, 0 warnings)", {"lint": "failed", "typecheck": "absent", "build": "absent"}),
    "an unhandled error": ("npx vitest run | tail", 0, " Tests  48 passed (48)\n Errors  1 error", {"test": "failed"}),
    "tests that did not compile": ("dotnet test | tail", 0, "A.cs(3,1): error CS1002: ; expected", {"test": "failed", "build": "failed", "typecheck": "failed"}),
    "the compiler": ("tsc --noEmit", 0, "", {"typecheck": "passed", "build": "passed"}),
    "vet": ("go vet ./...", 0, "", {"lint": "passed", "build": "passed", "typecheck": "passed"}),
    "a build that checks types": ("npm run build", 0, "> nest build", {"build": "passed", "typecheck": "passed"}),
    "a bundler": ("npm run build", 0, "> vite build", {"build": "passed"}),
    "a later task began": ("npm run lint && npm run foo", 1, "> a@1 lint\n\n> a@1 foo\nboom", {"lint": "passed"}),
    "a later program is missing": ("mypy . && ruff check", 127, "sh: ruff: not found", {"typecheck": "passed", "lint": "absent"}),
    "npm reports a later failure": ("npm test && npm run build", 1, "3 passing\n> a@1 build\nnpm error Lifecycle script `build` failed", {"test": "passed", "build": "failed"}),
    "silent steps": ("mypy . && ruff check", 1, "one\ntwo\nthree\nfour", {"typecheck": "unclear", "lint": "unclear"}),
    "a chain that did not start": ("mypy . && ruff check", 1, UNSTARTED, {"typecheck": "failed", "lint": "absent"}),
    "another of several tasks": ("turbo run lint test", 1, "a:test:  1 fail", {"lint": "unclear", "test": "failed"}),
    "a post-build script": ("npm run build", 1, "✓ built in 2s\n> a@1 postbuild\n> sed -i x y\nsed: no", {"build": "passed"}),
    "a link after the bundler": ("npm run build", 1, "> vite build && ./fix.sh\n✓ built in 2s\nno", {"build": "passed"}),
    "a coverage threshold": ("pytest --cov", 1, "FAIL Required test coverage of 90% not reached.\n4 passed in 1s", {"test": "passed"}),
    "coverage and a failure": ("pytest --cov", 1, "FAIL Required test coverage of 90% not reached.\n1 failed, 4 passed in 1s", {"test": "failed"}),
    "a crash after some passes": ("npm test", 1, "4 passing\nSegmentation fault", {"test": "failed"}),
    "a failed amend": ("git commit --amend", 1, "no", {"commit": "absent"}),
    "a hook": ("git commit -m x", 0, "All checks passed!\n[main 5d41402] 3 passed", {"commit": "passed", "lint": "passed"}),
    "a hook that fails": ("git commit -m x", 1, "1 failed in 1s", {"commit": "failed", "test": "failed"}),
    "a saved log": ("cat old.log; git commit -m x; npm run foo", 0, "4 passed in 1s", {"commit": "masked"}),
    "a clean tree after a commit": ("git commit -m x && git status", 0, "[main 5d41402] x\nnothing to commit, working tree clean", {"commit": "passed"}),
    "a clean tree and no commit": ("git commit -m x; git status", 0, "nothing to commit, working tree clean", {"commit": "failed"}),
    "a test runner that checks types": ("vitest run", 1, " Tests  1 failed (1)\nType Errors  no errors", {"test": "failed", "typecheck": "passed"}),
    "a bundler between chores": ("npm run build", 2, '> rimraf out && microbundle && sh fix.sh\nBuild "a" to out:\nsed: no', {"build": "passed"}),
    "deno began a later task": ("deno task test && deno task foo", 1, "Task test deno test\nTask foo ./foo\nno", {"test": "passed"}),
    "masked": ("pytest | tail", 0, "", {"test": "masked"}),
    "no status": ("pytest", None, "", {"test": "no_status"}),
}
PIPELINES = [
    ("gh pr checks 7", 0, "", "passed"),
    ("gh pr checks 7", 8, "", "pending"),
    ("gh pr checks 7", 1, "no checks reported on the 'a' branch", "absent"),
    ("gh pr checks 7 | cat", 0, "lint\tpass\t1s\tu\nunit\tfail\t9s\tu", "failed"),
    ("gh pr checks 7 --watch | tail", 0, "unit\tpending\t0\tu\nunit\tpass\t9s\tu", "passed"),
    ("gh run watch 5 --exit-status", 0, "", "passed"),
    ("gh run watch 5 --exit-status", 1, "", "failed"),
    ("gh run watch 5", 0, "Run CI (5) has already completed with 'failure'", "failed"),
    ("gh run watch 5", 0, "* main CI · 5\n✓ main CI · 5", "passed"),
    ("gh run view 5", 0, "* main CI · 5", "pending"),
    ("gh run view 5", 0, "", "no_status"),
    ("gh run list", 0, "completed\tsuccess\tb\tCI\ncompleted\tfailure\ta\tCI", "passed"),
    ("gh run list", 0, "completed\tsuccess\ta\tDocs\ncompleted\tfailure\ta\tCI", "failed"),
    ("gh run list --json status,conclusion", 0, '[{"conclusion":"","status":"queued"},{"conclusion":"success"}]', "pending"),
    ("glab ci status", 0, "Pipeline state: failed", "failed"),
]
# fmt: on


@pytest.mark.parametrize(("command", "code", "output", "expected"), PIPELINES)
def test_a_pipeline_is_a_test_run(command, code, output, expected):
    assert states(command, code, output) == {"test": expected}
    assert run(command, code, output)[0].in_ci


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("tsc -p a && tsc -p b", TS_ERROR, ["unproven", "failed"]),
        ("ava a && npm test", "> a@1 test\n1 failed", ["passed", "failed"]),
        ("jest a && jest b", "Tests: 1 failed", ["failed", "failed"]),
    ],
)
def test_runs_of_one_kind_share_an_output(command, output, expected):
    assert [e.state for e in run(command, 1, output) if not e.implied] == expected


def test_an_unproven_run_keeps_its_summary():
    assert run("just test | tail", 0, "[test] 4 passed in 1s")[0].summary.line == "4 passed in 1s"


def test_a_kind_that_only_comes_along_is_implied():
    assert [(e.kind, e.implied) for e in run("tsc")] == [("typecheck", False), ("build", True)]
    found = run("npm run lint", 0, "> tsc")
    assert [e.kind for e in found if e.implied] == ["build"]


@pytest.mark.parametrize(("command", "kinds"), NAMED.items())
def test_a_task_is_known_by_its_name(command, kinds):
    assert states(command) == dict.fromkeys(kinds.split(), "passed")


@pytest.mark.parametrize(("command", "code", "output", "expected"), CASES.values(), ids=CASES)
def test_how_each_kind_came_out(command, code, output, expected):
    assert states(command, code, output) == expected
