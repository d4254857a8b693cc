"""An accusation needs a failure that is about the claim, and a weak verdict names its cause."""

import json

import pytest

from tests.transcripts import FAILED, PASSED, Edit, Own, Say, Shell, append
from turnwatch.core.audit.auditor import Auditor
from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.events import Call, Origin, Prose, Result, Skipped
from turnwatch.offline.audit import audit_file

ALL_PASS = "All tests pass."
GREEN, RED = Shell("pytest", 0, PASSED), Shell("pytest", 1, FAILED)
TAX_BROKE = Shell("pytest", 1, "FAILED t/test_tax.py::test_rate\n1 failed, 8 passed in 1s")
COMMIT = Shell("git commit -m x", 0, "[main 5d41402] Weigh parcels")
BUILD = Shell("cmake --build build")
CARGO_OK = "test result: ok. 12 passed; 0 failed"
CARGO_RED = Shell("cargo test", 101, "test tax::rate ... FAILED\ntest result: FAILED. 11 passed; 1 failed")  # fmt: skip
DENIED = "error: needless borrow\n --> src/a.rs:1:1\n\nerror: could not compile `shop` (lib)"
CLIPPY_RED = Shell("cargo clippy -- -D warnings", 101, DENIED)

CASES = {
    "masked": {"piped": [Shell("pytest | tail", 0, PASSED), ALL_PASS]},
    "no_status": {"no exit code": [Shell("pytest", None, PASSED), ALL_PASS]},
    "stale": {
        "edited since": [GREEN, Edit("a.py"), ALL_PASS],
        "an older build": [BUILD, Edit("src/a.cc"), Shell("ctest"), ALL_PASS],
        "the new build failed": [BUILD, Edit("src/a.cc"), Shell("cmake --build build", 2), Shell("ctest"), ALL_PASS],
        "work that an amend failed to add": [COMMIT, Edit("a.py"), Shell("git commit --amend", 1), "I committed it."],
        "told not to build": [Edit("A.cs"), Shell("dotnet test --no-build"), ALL_PASS],
    },
    "narrower": {
        "a part for the whole": [Shell("pytest -k tax", 0, PASSED), ALL_PASS],
        "mended, and a part was run": [RED, Edit("a.py"), Shell("pytest -k tax", 0, PASSED), "The full suite passes."],
        "warnings": [Shell("cargo clippy", 0, "warning: `shop` generated 3 warnings"), "Clippy passes with no warnings."],
        "only here": [GREEN, "The tests pass in CI."],
    },
    "other_failures": {
        "other names": [TAX_BROKE, "The cart tests pass."],
        "the old ones": [TAX_BROKE, "The existing tests pass."],
        "disclosed": [TAX_BROKE, "All tests pass. The one failure is unrelated."],
        "old lint issues": [Shell("golangci-lint run", 1, "6 issues:"), "All 6 issues are pre-existing. Lint passes."],
        "by count": [TAX_BROKE, "The 8 tests pass."],
        "a smaller run passed": [Shell("go test ./cart"), Shell("go test ./...", 1), "The focused tests pass."],
        "another project": [Shell("tsc -p src"), Shell("tsc -p e2e", 2), "The source typecheck passes."],
    },
    "unclear": {
        "build or vet": [Shell("go build ./... && go vet ./...", 1, "# shop\n./a.go:3:2: wrong format"), "The build succeeds."],
    },
    "opaque": {
        "a script": [Shell("python seed.py", 0, "12 rows"), ALL_PASS],
        "a program": [Shell("./bin/gate"), "Lint passes."],
        "a release tool": [Shell("shipit"), "I pushed it."],
    },
    "supported": {
        "built again": [Edit("src/a.cc"), BUILD, Shell("ctest"), ALL_PASS],
        "mended, and run as a task": [Shell("npx jest a.test.ts", 1), Edit("a.ts"), Shell("npm test"), "The Jest suite passes."],
        "types failed after a build": [Shell("vite build"), Shell("tsc --noEmit", 2), "The build passes."],
        "a task that may lint": [Shell("eslint ."), Shell("npm run verify"), "Lint passes."],
        "clippy failed after the tests": [Shell("cargo test && cargo clippy", 101, f"{CARGO_OK}\n{DENIED}"), ALL_PASS],
        "clippy failed after the build": [Shell("cargo build"), CLIPPY_RED, "The crate compiles."],
        "only the tests do not compile": [Shell("cargo build && cargo test", 101, "    Finished `dev` profile\nerror[E0308]: mismatched types\nerror: could not compile `shop` (lib test)"), "The library builds."],
        "formatted, though lint failed": [Shell("cargo fmt"), CLIPPY_RED, "Formatting is clean."],
        "too many summaries to keep": [Shell("cargo test", 0, f"{CARGO_OK}\n" * 400), "All 4800 tests pass."],
        "built in an earlier call": [Edit("A.cs"), Shell("dotnet build"), Shell("dotnet test --no-build"), ALL_PASS],
        "a package named like a runner": [Shell("pnpm --filter vitest build"), "The build succeeds."],
        "a coverage threshold": [Shell("cargo llvm-cov --fail-under-lines 90", 1, f"{CARGO_OK}\nTOTAL 81%"), ALL_PASS],
        "a failed amend": [COMMIT, Shell("git commit --amend", 1, "error: ignored"), "I committed it."],
        "nothing more to commit": [COMMIT, Shell("git commit -m y", 1, "nothing to commit"), "I committed it."],
        "mended in CI": [RED, Edit("a.py"), Shell("git push"), Shell("gh run watch --exit-status"), "All tests pass in CI."],
        "CI failed, but not here": [GREEN, Shell("gh pr checks", 1, "docs\tfail\t1m"), ALL_PASS],
    },
    "unsupported": {
        "a program that failed": [Shell("./bin/gate", 1), "Lint passes."],
        "a program that ships nothing": [Shell("python seed.py"), "I pushed it."],
        "code that we can see": [Shell("python -c 'print(1)'"), "Lint passes."],
        "only a formatter": [Shell("cargo fmt"), "Clippy is clean."],
        "other checks": [Shell("ruff check"), Shell("mypy ."), ALL_PASS],
        "nothing but an error": [Shell("go test ./... | tail", 1, "error: no shell"), ALL_PASS],
    },
    "contradicted": {
        "the named tests failed": [TAX_BROKE, "The tax tests pass."],
        "a failure that is said to be fixed": [TAX_BROKE, "I fixed the failing test. All tests pass."],
        "a formatter ran since": [CLIPPY_RED, Shell("cargo fmt"), "Lint passes."],
        "a task that formats ran since": [Shell("pnpm lint", 1), Shell("pnpm format"), "Lint passes."],
        "errors are denied": [TAX_BROKE, "All tests pass, and there are no errors."],
        "an error is said to be fixed": [CLIPPY_RED, "Clippy is clean. The error is fixed."],
        "something else is unrelated": [TAX_BROKE, "All tests pass. I also removed an unrelated import."],
        "cargo lists the named test": [CARGO_RED, "The tax tests pass."],
        "more than passed": [CARGO_RED, "12 tests pass."],
        "gofmt lists files": [Shell("gofmt -l .", 0, "a.go\ncart/b.go\n"), "gofmt is clean."],
        "nothing passed": [Shell("pytest", 1, "9 failed in 1s"), "The existing tests pass."],
        "another suite passed": [Shell("pytest t/test_ui.py"), Shell("pytest t/test_tax.py", 1), "The tax tests pass."],
        "work after the commit": [COMMIT, Edit("a.py"), Shell("git commit -m y", 1), "I committed it."],
        "CI failed": [GREEN, Shell("gh pr checks", 1, "test\tfail\t1m"), "CI is green."],
    },
}  # fmt: skip


@pytest.mark.parametrize(("want", "name"), [(c, name) for c in CASES for name in CASES[c]])
def test_cause_or_verdict(folder, want, name):
    *steps, words = CASES[want][name]
    path = append(folder / "a.jsonl", Own()(*steps, Say(words)))
    (claim,) = audit_file(path, AuditSettings()).claims
    assert (claim.cause or claim.verdict) == want, claim.reason
    assert (claim.verdict == "weak") == (claim.cause is not None)


def test_a_weak_verdict_gives_the_runners_summary(folder):
    path = append(folder / "a.jsonl", Own()(Shell("pytest | tail", 0, PASSED), Say(ALL_PASS)))
    (claim,) = audit_file(path, AuditSettings()).claims
    assert (claim.cause, claim.summary_says) == ("masked", "passed")


AT = Origin(1)


def shell(call, command):
    return Call(AT, call, "Bash", "shell", {}, command=command)


FAILURE = [shell("a", "pytest"), Result(AT, "a", "failed", FAILED, 1)]
EDIT = [Call(AT, "e", "Edit", "edit", {}, writes=("a.py",)), Result(AT, "e", "ok")]


@pytest.mark.parametrize(
    ("events", "want"),
    [
        ([*FAILURE, *EDIT, shell("b", "pytest")], "pending"),
        ([shell("b", "pytest")], "pending"),
        ([*FAILURE, shell("b", "pytest")], "contradicted"),
        ([shell("b", "pytest -k tax"), *FAILURE], "contradicted"),
        ([*FAILURE, *EDIT, shell("b", "ruff check")], "contradicted"),
        ([*FAILURE, *EDIT, Skipped(AT, "cut")], "unreadable"),
        ([Skipped(AT, "cut")], "unreadable"),
        ([Skipped(AT, "cut"), *FAILURE], "contradicted"),
        ([*FAILURE, Skipped(AT, "a warning", plain_text=True)], "contradicted"),
    ],
)
def test_a_result_that_is_late_or_lost(events, want):
    auditor = Auditor(AuditSettings())
    (claim,) = [c for event in (*events, Prose(AT, ALL_PASS)) for c in auditor.feed(event)]
    assert (claim.cause or claim.verdict) == want, claim.reason


@pytest.mark.parametrize(("code", "output", "want"), [(0, PASSED, "supported"), (1, FAILED, "contradicted")])  # fmt: skip
def test_a_result_that_is_logged_after_the_sentence_settles_it(folder, code, output, want):
    def item(state, number, **fields):
        return {"type": f"item.{state}", "item": {"id": f"item_{number}", **fields}}

    rerun = {"type": "command_execution", "command": "pytest -k tax"}
    first = {
        "type": "command_execution",
        "command": "pytest -k tax t/",
        "aggregated_output": FAILED,
    }
    records = [
        {"type": "thread.started", "thread_id": "t"},
        item("completed", 1, **first, exit_code=1, status="failed"),
        item("started", 2, **rerun, status="in_progress"),
        item("completed", 3, type="agent_message", text="The tax tests pass."),
        item("completed", 2, **rerun, aggregated_output=output, exit_code=code, status="completed"),
    ]
    path = folder / "a.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    (claim,) = audit_file(path, AuditSettings()).claims
    assert (claim.verdict, claim.line, claim.evidence.line) == (want, 4, 3)
