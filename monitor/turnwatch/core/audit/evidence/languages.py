"""Lists how each language names its test files, and how it declares, skips and checks a test."""

import re
from typing import NamedTuple


class TestSyntax(NamedTuple):
    """Holds regular expressions. `file` is searched for in a path, and the others in a line."""

    suffixes: str
    file: str
    test: str
    skip: str
    assertion: str
    inline: str = ""  # shows that an edit to any other file is in the tests that the file holds


LANGUAGES = (
    TestSyntax(
        "py",
        r"(?:^|/)(?:test_[^/]*|[^/]*_tests?|tests?)\.py$",
        r"\bdef test",
        r"\b(?:mark\.(?:skip|xfail)|pytest\.(?:skip|xfail|importorskip)\(|skipTest\(|SkipTest\b)"
        r"|@(?:unittest\.)?(?:skip|expectedFailure)",
        r"^assert\b|\.assert\w+\(|\bpytest\.raises\(|\bself\.fail\(",
    ),
    TestSyntax(
        "js jsx ts tsx mjs cjs mts cts",
        r"[._-](?:test|spec|cy)\.\w+$|(?:^|/)(?:__tests__|tests?)/",
        r"^(?:it|test)(?:\.\w+)*\(",
        r"\b(?:it|test|describe|suite|this|t)\.(?:skip|skipIf|todo|fixme|fails|failing|only)\b"
        r"|\bx(?:it|test|describe)\(|\bskip: true",
        r"\bexpect(?:\.\w+)?\(|\bassert\w*[.(]|\.should\b",
    ),
    TestSyntax(
        "go",
        r"_test\.go$",
        r"^func Test|\bt\.Run\(",
        r"\.Skip(?:f|Now)?\(|^//go:build ignore",
        r"\bt\.(?:Error|Fatal|Fail)\w*\(|\b(?:assert|require)\.\w+\(",
    ),
    TestSyntax(
        "rs",
        r"(?:^|/)tests/|(?:^|[/_])tests?\.rs$",
        r"#\[(?:\w+::)?(?:rs)?test\b",
        r"#\[ignore\b",
        r"\bassert\w*!",
        inline=r"#\[(?:\w+::)?test\b|#\[ignore\b|\bassert_(?:eq|ne)!",
    ),
    TestSyntax(
        "rb",
        r"_(?:spec|test)\.rb$|(?:^|/)test_[^/]*$",
        r"^(?:(?:it|specify|test|scenario)[ (]|def test_)",
        r"^(?:x(?:it|specify|describe|context|scenario)|skip|pending)\b|, (?::skip\b|skip:)",
        r"\bexpect ?[({]|\bis_expected\b|^(?:assert|refute)|\.(?:should|must_)",
    ),
    TestSyntax(
        "swift",
        r"Tests?\.swift$|Tests/",
        r"\bfunc test|@Test\b",
        r"\bXCTSkip|\bXCTExpectFailure|\.disabled\(|\bwithKnownIssue\b",
        r"\bXCT(?:Assert|Fail|Unwrap)|#(?:expect|require)\b",
    ),
    TestSyntax(
        "cs",
        r"Tests?\.cs$|Tests?/",
        r"\[(?:Fact|Theory|Test|TestCase|TestMethod)\b",
        r"\bSkip ?= ?\"|[\[ ]Ignore[(\]]|\[Explicit\b|\bAssert\.(?:Ignore|Inconclusive|Skip)",
        r"Assert\.\w+|\.Should\w*[(<]",
    ),
    TestSyntax(
        "java kt",
        r"(?:Tests?|IT)\.\w+$|(?:^|/)src/test/",
        r"@(?:Parameterized)?Test\b",
        r"@(?:Disabled|Ignore)|\benabled ?= ?false|\bassumeTrue\(false",
        r"\bassert\w*[ (]|\bverify\(|\bfail\(",
    ),
)
_BY_SUFFIX = {suffix: each for each in LANGUAGES for suffix in each.suffixes.split()}

# These files say which tests are run, and these words in them leave some out.
SETTINGS = re.compile(
    r"(?:^|/)(?:pytest\.ini|pyproject\.toml|setup\.cfg|tox\.ini|conftest\.py|package\.json"
    r"|(?:jest|vitest|playwright)\.config\.\w+|\.mocharc\.\w+|\.rspec|Makefile|[jJ]ustfile"
    r"|pom\.xml|build\.gradle(?:\.kts)?|[^/]*\.runsettings)$"
)
EXCLUSION = re.compile(
    r"--(?:deselect|ignore(?:-glob)?|exclude(?:-pattern)?|skip|grep-invert|invert)(?=[ =]|$)"
    r"|(?<!\S)(?:-skip[ =]|-skip-testing|-[km] ?\\?[\"']?(?:[^-]* and )?not |--tag ~|-Dtest=\W?!)"
    r"|--filter \S*![=~]|testPathIgnorePatterns",
    re.I,
)
EXCLUDING_SETTING = re.compile(
    r"\bcollect_ignore|\bnorecursedirs|\bexclude.*(?:\.test\.|\.spec\.|Test)|\btestIgnore\b"
    r"|\bskipTests>true|\btestFailureIgnore>true|\bignoreFailures ?= ?true|test.*\|\| true"
)


def syntax_of(path: str) -> TestSyntax | None:
    return _BY_SUFFIX.get(path.rpartition(".")[2])
