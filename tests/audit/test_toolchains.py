"""Cargo, Gradle, Maven, sbt, Go, .NET and the task runners that echo bare commands."""

import pytest

from tests.transcripts import Own, Say, Shell, append
from turnwatch.core.audit.evidence.runners import is_narrowed
from turnwatch.core.audit.evidence.summaries import summaries
from turnwatch.core.audit.records import AuditSettings
from turnwatch.offline.audit import audit_file

TESTS, LINT, BUILD, CLIPPY = "All tests pass.", "Lint passes.", "It compiles.", "Clippy is clean."
BUILT = "    Finished `dev` profile [unoptimized] target(s) in 2.1s\n"
RUNNING = BUILT + "     Running `target/debug/shop`\n"
GREEN = "test result: ok. 12 passed; 0 failed\n"
RED = "test result: FAILED. 11 passed; 1 failed\n"
MISTYPED = "error[E0308]: mismatched types\n"
LINTING = "cargo clippy --all-targets -- -D warnings\n"
DENIED = "  = note: `-D clippy::ptr-arg` implied by `-D warnings`\nerror: could not compile `a`\n"
STYLE_BROKE = "> Task :checkstyleMain FAILED\nBUILD FAILED in 4s\n"
TEST_BROKE = "> Task :cart:test FAILED\nBUILD FAILED in 4s\n"
TEST_RUNS = (
    "t", "nextest r", "llvm-cov", "llvm-cov nextest", "tarpaulin", "insta test", "hack test",
    "hack --each-feature test", "+nightly miri test", "+nightly test", "run -p xtask -- test",
)  # fmt: skip

CASES = {
    "supported": [
        *((Shell(f"cargo {words}"), TESTS) for words in TEST_RUNS),
        *((Shell(f"cargo {words}"), BUILD) for words in ("b", "c", "doc", "install --path .")),
        *(
            (Shell(command), claim)
            for claim in (TESTS, LINT, BUILD)
            for command in (
                "./gradlew test spotlessCheck", "./gradlew ktlintCheck test",
                "mvn checkstyle:check test", "sbt scalafmtCheckAll test",
            )
        ),
        (Shell("./gradlew check", 0, "> Task :ktlintCheck\n"), LINT),
        (Shell("./gradlew build -x test"), BUILD),
        (Shell("just ci", 0, LINTING + BUILT + "cargo test\n" + GREEN), CLIPPY),
        (Shell("just ci", 101, LINTING + BUILT + "cargo test\n" + RED), CLIPPY),
        (Shell("make ci", 2, "go vet ./...\ngo test ./...\n--- FAIL: TestA (0s)\n"), LINT),
        (Shell("cargo run -- --help", 0, BUILT), BUILD),
        (Shell("rustfmt --check src/lib.rs"), LINT),
        (Shell("go tool golangci-lint run"), LINT),
    ],
    "contradicted": [
        (Shell("./gradlew build", 1, STYLE_BROKE), LINT),
        (Shell("./gradlew build", 1, TEST_BROKE), TESTS),
        (Shell("./gradlew ktlintCheck test", 1, TEST_BROKE), TESTS),
        (Shell("just ci", 101, LINTING + DENIED), CLIPPY),
        (Shell("cargo run", 101, MISTYPED), BUILD),
    ],
    "weak": [
        (Shell("cargo llvm-cov clean"), TESTS),
        (Shell("./gradlew build", 1, STYLE_BROKE), TESTS),
        (Shell("./gradlew check", 1, STYLE_BROKE), TESTS),
        (Shell("./gradlew test ktlintCheck", 1, TEST_BROKE), LINT),
        (Shell("cargo run", 101, RUNNING + "thread 'main' panicked\n"), BUILD),
        (Shell("make ci", 0, "ruff check .\nmake: [ci] Error 1 (ignored)\n"), LINT),
        (Shell("just ci", 0, "ruff is not set up here\n"), LINT),
    ],
    "unsupported": [
        (Shell("./gradlew check -x ktlintCheck", 0, "> Task :detekt SKIPPED\n"), LINT),
        (Shell("./gradlew build -x test"), TESTS),
        (Shell("just -n ci", 0, LINTING), CLIPPY),
        (Shell("cargo install ripgrep"), BUILD),
    ],
}  # fmt: skip


@pytest.mark.parametrize(("want", "step", "words"), [(v, *c) for v in CASES for c in CASES[v]])
def test_verdict(folder, want, step, words):
    path = append(folder / "a.jsonl", Own()(step, Say(words)))
    (claim,) = audit_file(path, AuditSettings()).claims
    assert claim.verdict == want, (step, words, claim.reason)


PARTS = (
    "cargo test -p cart", "cargo test --lib cart", "cargo test --test x", "cargo test -- cart",
    "cargo +nightly t --release cart", "go test ./cart/...", "go test -count 1 ./cart",
    "pnpm --filter x test", "pnpm -F x test", "dotnet test --filter Cart", "gradlew :cart:test",
    "mvn -pl cart test",
)  # fmt: skip
WHOLES = (
    "cargo test --workspace", "cargo test --features a -- --test-threads 1", "cargo nextest run",
    "cargo llvm-cov nextest", "cargo xtask test", "go test ./...", "gradlew test",
    "go test -coverpkg ./cart/... ./...", "gradlew :cart:ktlintCheck test",
)  # fmt: skip


@pytest.mark.parametrize("text", PARTS + WHOLES)
def test_narrowing(text):
    assert is_narrowed(text) == (text in PARTS)


@pytest.mark.parametrize("kind", ["build", "typecheck", "test"])
def test_a_rust_compile_error_is_a_failure(kind):
    assert [each.says for each in summaries(kind, MISTYPED)] == ["failed"]


@pytest.mark.parametrize(
    ("total", "failed", "says"), [(42, 2, "failed"), (42, 0, "passed"), (0, 0, "empty")]
)
def test_dotnet_summary(total, failed, says):
    line = f"Test summary: total: {total}, failed: {failed}, succeeded: {total - failed}"
    (found,) = summaries("test", line)
    assert (found.says, found.counts) == (says, (total - failed,))


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("test", "> Task :cart:integrationTest FAILED"),
        ("test", "> Task :compileTestJava FAILED"),
        ("build", "> Task :compileKotlin FAILED"),
        ("lint", "  = note: `#[deny(clippy::never_loop)]` on by default"),
        ("lint", "error: Recipe `clippy` failed on line 4 with exit code 101"),
        ("lint", "[ERROR] Failed to execute goal org.apache:maven-checkstyle-plugin:3.3:check"),
    ],
)
def test_a_failed_task_is_read_by_its_name(kind, line):
    assert [each.says for each in summaries(kind, line)] == ["failed"]
