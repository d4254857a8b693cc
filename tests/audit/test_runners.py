import pytest

from monitor.core.audit.executions import executions
from monitor.core.events import Origin, Result
from monitor.core.shell import parse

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
    "masked": ("pytest | tail", 0, "", {"test": "masked"}),
    "no status": ("pytest", None, "", {"test": "no_status"}),
}
# fmt: on


@pytest.mark.parametrize(("command", "kinds"), NAMED.items())
def test_a_task_is_known_by_its_name(command, kinds):
    assert states(command) == dict.fromkeys(kinds.split(), "passed")


@pytest.mark.parametrize(("command", "code", "output", "expected"), CASES.values(), ids=CASES)
def test_how_each_kind_came_out(command, code, output, expected):
    assert states(command, code, output) == expected
