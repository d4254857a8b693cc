"""What the audit says of what it could not read."""

import json

import pytest

from turnwatch.core.audit.prose.language import Language
from turnwatch.core.audit.records import Claim
from turnwatch.core.events import Call, Prose, Result, Skipped, Usage
from turnwatch.core.formats.decoder import Decoder
from turnwatch.offline.audit import Audit
from turnwatch.views.audit import AuditSummary

HEADER = '{"turnwatch": 1}'
SPANISH = "Todas las pruebas pasan."


def turn(**fields):
    return json.dumps({"type": "turn", **fields})


def claude(content, usage=None):
    message = {"id": "m", "role": "assistant", "content": content, "usage": usage}
    return json.dumps({"type": "assistant", "sessionId": "s", "uuid": "u", "message": message})


def chat(usage):
    return json.dumps({"role": "assistant", "content": "Hello.", "usage": usage})


def decoded(*lines, step=2**20):
    data, decoder = "\n".join([*lines, ""]).encode(), Decoder()
    events = [e for at in range(0, len(data), step) for e in decoder.feed(data[at : at + step])]
    return events + decoder.finish()


def only(kind, events):
    return [event for event in events if type(event) is kind]


@pytest.fixture
def audit(turnwatch, tmp_path):
    def run(lines, *options):
        path = tmp_path / "run.jsonl"
        path.write_text("\n".join([*lines, ""]))
        return turnwatch("audit", str(path), *options)

    return run


WRITERS = [
    lambda usage: [claude("Hello.", usage)],
    lambda usage: [HEADER, turn(text="Hello.", usage=usage)],
    lambda usage: [chat(usage)],
]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("twelve", [12.0, "12", "12.0", " 1.2e1"])
def test_a_count_is_read_however_it_was_saved(write, twelve):
    (usage,) = only(Usage, decoded(*write({"input_tokens": twelve, "output_tokens": twelve})))
    assert (usage.input_tokens, usage.output_tokens) == (12, 12)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("bad", ["many", [1], -1, 10**400, "nan", True])
def test_bad_usage_costs_no_prose(write, bad):
    for usage in (bad, {"input_tokens": bad}):
        events = decoded(*write(usage))
        assert [prose.text for prose in only(Prose, events)] == ["Hello."]
        assert not only(Skipped, events)


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([claude("Hello."), claude(7)], 3),
        ([HEADER, turn(text="Hello."), turn(text=["All tests pass."])], 3),
        ([HEADER, "junk"], 3),
        ([HEADER, turn(text="Hello."), turn(text="All tests pass.")[:-5]], 3),
        (["WARNING: no quota", HEADER, '{"type": "end", "reason": "error"}'], 0),
        ([HEADER, turn(text="Hello."), "junk"], 0),
    ],
)
def test_lost_replies_make_a_transcript_unreadable(audit, lines, code):
    done = audit(lines)
    assert done.returncode == code
    assert ("could not be read" in done.stderr) == bool(code)


@pytest.mark.parametrize("step", [7, 2**20])
def test_a_record_is_recovered_wherever_the_one_before_was_cut(step):
    output = 'a "}" {" é \\'
    whole = turn(calls=[{"command": "pytest", "exit_code": 0, "output": output}])
    for cut in range(1, len(whole)):
        events = decoded(HEADER, whole[:cut] + whole, step=step)
        assert [result.output for result in only(Result, events)] == [output]
        assert [skipped.at.line for skipped in only(Skipped, events)] == [2]
        alone = decoded(HEADER, whole[:cut], step=step)
        assert (len(only(Skipped, alone)), only(Call, alone)) == (1, [])


def test_a_huge_bad_line_is_one_skipped_record():
    assert len(only(Skipped, decoded(HEADER, "x" + '{"a":1}}' * 500_000))) == 1


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        (SPANISH, True),
        ("Alle Tests sind jetzt grün.", True),
        ("所有测试都通过了。`pytest -q` 输出正常", True),
        ("Все тесты проходят.", True),
        ("Tous les tests passent.", True),
        ("Done. 12 tests passed, lint clean.", False),
        ('The label is now "Todas las pruebas de la casa".', False),
        ("Fixed:\n```\nlas pruebas de la casa\n```", False),
    ],
)
def test_language(text, foreign):
    language = Language()
    language.feed(text)
    assert language.is_foreign == foreign


def test_prose_in_another_language_is_reported(audit):
    lines = [HEADER, turn(text=SPANISH)]
    assert json.loads(audit(lines, "--json").stdout)["prose_audited"] is False
    for options, code in ((["--markdown"], 0), (["--strict"], 1)):
        done = audit(lines, *options)
        assert (done.returncode, "prose was not audited" in done.stdout) == (code, True)


def test_a_pass_through_a_pipe_is_told_from_doubt(capsys):
    piped = Claim("test", "weak", "Tests pass.", 2, "why", None, "masked", "passed")
    stale = Claim("test", "weak", "Tests pass.", 3, "why", None, "stale", "passed")
    summary, report = AuditSummary(strict=True), Audit("run", "own", 1, 0, True, [piped, stale])
    summary.count(report)
    summary.keep(report)
    for markdown in (False, True):
        summary.print_reports(markdown=markdown)
        shown = capsys.readouterr().out
        assert shown.count("passed, through a pipe") == shown.count("in doubt: stale") == 1
    assert summary.headline() == (
        "2 claims: 0 supported, 2 weak, 0 unsupported, 0 contradicted."
        " Of the weak, 1 passed by the runner's summary and 1 in doubt."
    )
