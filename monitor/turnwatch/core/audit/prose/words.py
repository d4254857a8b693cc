"""Holds the vocabulary of claims, and splits a sentence into words with its idioms made plain."""

import re
from functools import cache

from turnwatch.core.audit.records import Kind


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _by_kind(**words: str) -> dict[str, Kind]:
    return {word: kind for kind, text in words.items() for word in text.split()}  # type: ignore[misc]


NOUNS = _by_kind(
    test="test tests suite suites spec specs testsuite testcase testcases doctest doctests "
    "unittests e2e testing",
    build="build builds rebuild compilation compile compiler",
    lint="lint lints linter linters linting formatter formatting",
    typecheck="typecheck typechecks typechecker typechecking types typing typescript",
    commit="commit",
    push="push",
    publish="publish publishing release upload",
    deploy="deploy deployment rollout redeploy",
)
TOOLS = _by_kind(
    test="pytest unittest jest vitest mocha rspec minitest phpunit pest playwright cypress ctest "
    "tox nox nextest junit exunit bats karma",
    build="webpack vite xcodebuild",
    lint="ruff flake8 pylint eslint clippy rubocop golangci-lint prettier biome shellcheck black "
    "isort stylelint credo swiftlint ktlint detekt checkstyle phpcs hadolint staticcheck vet "
    "pre-commit gofmt rustfmt oxlint markdownlint yamllint actionlint clang-tidy",
    typecheck="mypy pyright basedpyright tsc vue-tsc dialyzer phpstan psalm sorbet pyre pyrefly",
)
# These take their kind from the word before them: "test cases", "the lint step".
CARRIERS = _set(
    "case cases run runs check checks step steps stage job file files script scripts module "
    "modules class scenario scenarios command target result results status output ones methods "
    "functions process"
)
PRONOUNS = _set("all they it both them these those everything each which one")
DETERMINERS = _set("the a an all both my our your its their this these those every each")
PREPOSITIONS = _set(
    "in for from of on under across with without within at against to into onto as via that "
    "which i we you related covering using including involving after by"
)
AUXILIARIES = _set(
    "is are was were has have had been be do does did remain remains stay stays stayed keep keeps "
    "now still also all both again already then just finally indeed even each back went goes "
    "turned looks look got"
)
COPULAS = _set("is are was were been remain remains stay stays stayed went turned looks look :")
NEGATIONS = _set("not no never none nothing neither nor without barely hardly nobody")
PARTIAL = _set(
    "most some many several few only half first second third "
    "almost nearly mostly partially majority but except fewer more"
)
EXCEPTIONS = _set("except apart aside besides excluding barring if unless provided assuming only")
# These may follow an intransitive "pass". Anything else is its object: "passes a fake clock".
AFTER_PASS = _set(
    ". , : ; ( ) ! ✓ and but so now too again fine still with without on in after for under across "
    "as including against at since because which when here there both all even this using before "
    "despite while though although once per via from just end-to-end overall clean ok up already"
)
# Nothing is asserted after these words. Conditions and hearsay govern the rest of the sentence.
CONDITIONS = _set(
    "if unless whether assuming suppose supposing provided said says say claims claimed claim "
    "according told mentioned states stated reportedly supposedly allegedly why how thought "
    "wrong false incorrectly falsely mistakenly untrue imagine"
)
INTENTIONS = _set(
    "will would should shall could might may must can cannot need needs needed let want wants "
    "wanted going ensure ensures verify confirm check see hope hopefully expect expects expected "
    "expecting assume assumed believe think guess suspect maybe perhaps probably likely presumably "
    "seem seems appear appears try trying goal aim plan require requires required requirement "
    "please todo verifying checking ensuring make get keep wait waiting doubt unsure unclear "
    "usually normally typically sometimes always often not never ask asked asks criteria criterion"
)
TIMES = _set("when once after until till whenever before while")
PAST = _set("previously originally initially earlier formerly yesterday ago")
REPORTING = _set(
    "verified confirmed confirms confirming checked ensured validated shows show showed showing "
    "indicates indicating means meaning proves because since so as though although while where "
    "that note got made now then when after like"
)
BREAKS = _set("; : but however yet")
ACTORS = _set("i we")
FAILURES = _set("fail fails failed failing failure failures ✗ broken errored red")
# These words limit a claim to some of the tests without naming them.
LIMITS = _set(
    "new added updated changed modified touched focused targeted relevant related affected existing "
    "pre-existing preexisting original other others remaining rest these those this both unit "
    "e2e regression specific individual selected my"
)
# These parts of a command say how it is started, and nothing about what it checks.
LAUNCHERS = _set(
    "npm npx pnpm yarn bun bunx deno node go cargo make just mise task turbo nx uv poetry python "
    "python3 exec bundle mix dotnet mvn gradle gradlew"
)
# These words of a subject name no particular test.
GENERIC = (DETERMINERS | PREPOSITIONS | AUXILIARIES | CARRIERS | PRONOUNS | REPORTING) | _set(
    "existing new full whole entire complete unit relevant original custom own added updated "
    "regression comprehensive current project repo repository codebase and single two three four "
    "five six seven eight nine ten failing failed previously ran thought key individual affected "
    "edge final good great perfect excellent done wrote local package packages total same "
    "workspace monorepo actual automated available crate crates directory folder"
)
GENERIC |= LIMITS
NUMBERS = {
    word: number
    for number, word in enumerate(
        ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), 2
    )
}

_FAULTS = r"(?:errors?|issues?|warnings?|failures?|problems?|violations?|offen[cs]es|complaints)"
_NO = r"(?:no|zero|0)(?: more| remaining| new)?"
_WITH = r"(?:there (?:are|were) |with |and |\b)"
_LEFT = r"(?: (?:remain(?:ing|s)?|left|(?:were |was )?(?:found|reported|detected)))?"
_WELL = (
    rf"(?:successfully|cleanly|clean|fine|green|ok|without (?:any |a )?{_FAULTS}"
    rf"|with {_NO} {_FAULTS}|(?:with )?(?:exit )?(?:code |status )?0(?![\w.]))"
)

_NONE = "no |zero |0 |nothing"

# Each row has literals of which one must occur, a pattern and its plain form. They apply in order.
IDIOMS = (
    ("'", r"\b(?:can't|won't)", "will not"),
    ("'", r"n't\b", " not"),
    ("'", r"'ll\b", " will"),
    ("'", r"'d\b", " would"),
    ("'", r"'ve\b", " have"),
    ("'", r"'re\b", " are"),
    ("'", r"\b(it|that|everything|all|build|suite|there)'s\b", r"\1 is"),
    ("'", r"'[sm]\b", ""),
    ("type", r"\btype[- ]check", "typecheck"),
    ("sure", r"\b(?:make|makes|making|be) sure\b", "ensure"),
    ("sure", r"\bmade sure\b", "ensured"),
    ("can ", r"\b(?:(?:i|we|you) )?can (?:now )?(?:confirm|see|report)\b", "confirmed"),
    (" see ", r"\b(?:i|we) see\b", "confirmed"),
    ("as ", r"\bas expected\b", "fine"),
    ("as ", r"\bas (?:you )?(?:asked|requested)\b", ""),
    ("as ", r"\bas well as\b", "and"),
    ("as ", r"\bas (?:long|soon) as\b", "if"),
    ("so ", r"\bso that\b", "will"),
    ("so ", r"\bso far\b", ""),
    ("other than", r"\bother than\b", "except"),
    ("exception of", r"\bwith the exception of\b", "except"),
    ("continue", r"\bcontinue[sd]? to\b", "still"),
    ("no longer", r"\b(?:no longer (?:fail(?:s|ing)?|complains))\b", "passed"),
    ("through", r"\b(?:went|gone|goes) through\b", "succeeded"),
    ("back", r"\b(?:came|comes?) back\b", "is"),
    ("success", r"\b(?:was|is) a success\b", "succeeded"),
    ("rolled", r"\brolled out\b", "deployed"),
    ("-", r"\b(?:force-|re-)(pushed|deployed|published|built|ran)\b", r"\1"),
    ("almost|nearly|virtually|practically",
     r"\b(?:almost|nearly|virtually|practically) (?:all|every(?:thing)?)\b", "most"),
    ("github actions|pr checks", r"\b(?:github actions|pr(?= checks))\b", "ci"),
    ("checks", r"\bchecks (?:on|for) (?:the|this|your) (?:pr|pull request)\b", "ci checks"),
    ("existing", r"\b(?:both )?(?:the )?(?:new and (?:pre-)?existing|existing and new) (?=tests)", ""),
    ("cargo check", r"\bcargo check\b", "typecheck"),
    ("ing the", r"^(?:making|getting) (?=the)", "make "),
    ("100%", r"\b100% (?:of )?", "all "),
    ("checks", r"\ball (?:the |\d+ )?checks(?= (?:are |have |now )?(?:pass|green))", "everything"),
    ("types check", r"\btypes check(?: out)?\b", "typecheck passes"),
    ("tsc", r"\btsc (?:now )?(?:compile[sd]|builds)\b", "tsc passes"),
    ("commit", r"\b(?:made|created) (?:a|the|one)(?: new)? commit(?= with| for|\W*$)", "committed"),
    ("back", r"\bback to (?=green|passing)", ""),
    ("run and", r"\b(?:were|was|been) run and\b", ""),
    (" on ", r"\bis (?:now )?(?:up |available )?on (?=npm|pypi|crates)", "is published to "),
    ("neither", r"\bneither\b", "if"),
    ("fail", r"\b(?:none of (?:the )?|no |zero |\b0 )((?:\w+ )?tests?) (?:are |is )?"
     r"fail(?:s|ed|ing)?\b", r"all \1 pass"),
    ("fail", rf"{_WITH}{_NO} (?:failing tests?|failed tests?|tests? failures?){_LEFT}",
     " and tests pass"),
    (" type", rf"{_WITH}{_NO} (?:type|typing|typescript|typecheck) {_FAULTS}{_LEFT}",
     " and typecheck passes"),
    (_NONE, rf"{_WITH}{_NO} (lint|linter|linting|build|compiler?|compilation|eslint|ruff|clippy|mypy"
     rf"|pyright|tsc|rubocop|flake8|pylint) {_FAULTS}{_LEFT}", r" and \1 passes"),
    (_NONE, r"(?:\b(?:report(?:s|ed)?|f(?:inds|ound)|show(?:s|ed)?|g(?:ives|ave)|return(?:s|ed)"
     r"|produce[sd]|raise[sd]|flag(?:s|ged)|ha[sd])|(:(?: ✓)?)) "
     rf"(?:{_NO} {_FAULTS}{_LEFT}|nothing)", r"\1 passes"),
    ("ran |runs |complete|finishe|exit|executed|returned",
     rf"\b(?:ran|runs|complete[sd]|finishe[sd]|exit(?:s|ed)|executed|returned) {_WELL}", "succeeded"),
    ("run ", rf"\b(?<=s )run {_WELL}", "succeed"),
    ("successfully ", r"\b(?:successfully (?:ran|executed))\b", "passed"),
)  # fmt: skip
_TRIGGERS = [(each, *rest) for literals, *rest in IDIOMS for each in literals.split("|")]

_CODE_OR_QUOTE = re.compile(r"""`+([^`]+)`+|"[^"]*"|“[^”]*”|(?<!\w)'[^']* [^']*'(?!\w)|~~.*?~~""")
_TICK = re.compile(r"[✅✓✔☑🟢]\ufe0f?|\[x\]|:white_check_mark:")
_CROSS = re.compile(r"[❌✗✘✖🔴⚠⏳⬜☐]|\[ \]")
_DASH = re.compile(r" [-–→]+>? |—|\.\.\.|…")
_WORD = re.compile(r"`\d+|\d+(?:,\d{3})+|[\w@~/.][\w@~/.+#-]*(?:::[\w:.-]+)?%?|[,:;()!?✓✗&+]")


def words(sentence: str) -> list[str]:
    """Return lower-case words and marks. A span of code is one word, led by a backquote."""
    spans: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        if match[1] is None:
            return " quotation "
        spans.append(match[1].strip())
        return f" `{len(spans) - 1} "

    text = _CODE_OR_QUOTE.sub(set_aside, sentence.lower().replace("’", "'"))
    if not text.isascii() or "[" in text or ":white" in text:
        text = _CROSS.sub(" ✗ ", _TICK.sub(" ✓ ", text))
    text = " ".join(_DASH.sub(" : ", text.replace("*", "")).split())
    for literal, pattern, plain in _TRIGGERS:
        if literal in text:
            text = _compiled(pattern).sub(plain, text)
    found = []
    for word in _WORD.findall(text):
        if word[0] == "`":
            found += [f"`{span}" for span in spans[int(word[1:9]) :][:1]]
        elif word := word.rstrip(".").strip("_"):
            found.append("and" if word in "&+" else word.replace(",", "") or ",")
    return found


_compiled = cache(re.compile)
