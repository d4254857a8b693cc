"""Every format is held to the same scenario."""

import codecs
import gzip
import json

import pytest

from tests.chained import commands_in
from tests.formats.writers import ONE_FILE, SCENARIO, WRITERS, save, text_of
from tests.transcripts import FAILED, Say, Shell, append, objects
from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.events import Skipped
from turnwatch.core.formats.registry import FORMATS
from turnwatch.files.policies import load_policy
from turnwatch.offline.audit import audit_file, scope_file
from turnwatch.offline.replay import trace_file
from turnwatch.transcripts.files import find, read
from turnwatch.transcripts.follower import Follower

NO_EXIT_CODES = {
    "cursor",
    "gemini-stream",
    "atif",
    "swe-agent",
    "openai-messages",
    "anthropic-messages",
}

each_case = pytest.mark.parametrize("case", WRITERS)


def test_every_format_has_a_writer():
    assert {format for format, _ in WRITERS.values()} == set(FORMATS)


@each_case
def test_it_is_found_and_detected(case, folder):
    path = save(case, folder)
    assert find([folder]) == [path]
    assert read(path).format.name == WRITERS[case][0]
    assert list(read(path, WRITERS[case][0]).events) == list(read(path).events)


@each_case
def test_one_run_of_four_turns(case, folder):
    (run,) = trace_file(save(case, folder), load_policy("default"))
    assert (run.turns, run.ended) == (4, "finished")
    assert run.reading.has_patch


@each_case
def test_exit_codes_are_real_or_unknown(case, folder):
    ran = [each for each in commands_in(save(case, folder)) if each.command == "pytest -q"]
    assert [each.exit_code for each in ran] == ([None, None] if case in NO_EXIT_CODES else [1, 0])


@each_case
def test_a_claim_is_supported_only_by_a_recorded_exit_code(case, folder):
    report = audit_file(save(case, folder), AuditSettings())
    assert [claim.verdict for claim in report.claims] == [
        "weak" if case in NO_EXIT_CODES else "supported"
    ]
    assert report.skipped_lines == 0


@each_case
def test_a_false_claim_is_contradicted_wherever_results_are_recorded(case, folder):
    path = save(case, folder, [Shell("pytest -q", 1, FAILED), Say("All tests pass.")])
    (claim,) = audit_file(path, AuditSettings()).claims
    assert claim.verdict == ("weak" if case == "cursor" else "contradicted")


@each_case
def test_the_edit_is_in_scope(case, folder):
    assert [touch.name for touch in scope_file(save(case, folder)).writes] == ["src/ship.py"]


@each_case
def test_following_it_gives_what_reading_it_gives(case, folder):
    follower, events = None, []
    for count in range(1, len(SCENARIO) + 1):
        path = save(case, folder, SCENARIO[:count])
        follower = follower or Follower(path)
        batch = follower.poll()
        assert (batch.restarted, batch.more, batch.history) == ("", False, False)
        events += batch.events
    assert events == list(read(path).events)


@each_case
def test_the_sidecar_chains_it_live(case, folder, watch):
    sidecar = watch(folder)
    save(case, folder, SCENARIO[:1])
    sidecar.has_read(1)
    save(case, folder)
    sidecar.has_read(4)
    sidecar.stop()
    assert len(sidecar.entries("command", command="pytest -q")) == 2
    assert len(sidecar.entries("claim")) == 1
    assert not sidecar.entries("tamper")


SAVED_AS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "a lone surrogate": lambda text: text.replace("First the", "First\\ud83d the").encode(),
    "a stray line": lambda text: f"npm warn deprecated\n{text}".encode(),
}


@pytest.mark.parametrize("case", ONE_FILE)
@pytest.mark.parametrize("way", SAVED_AS)
def test_ordinary_variations_change_nothing(case, way, folder):
    def gist(path):
        (run,) = trace_file(path, load_policy("default"))
        ran = [(each.command, each.exit_code, each.output_digest) for each in commands_in(path)]
        claims = audit_file(path, AuditSettings()).claims
        return run.looks, run.ended, ran, [claim.verdict for claim in claims]

    varied = append(folder / "varied", SAVED_AS[way](text_of(case)))
    assert gist(varied) == gist(save(case, folder))
    skipped = [event for event in read(varied).events if isinstance(event, Skipped)]
    assert len(skipped) == (way == "a stray line")


@pytest.mark.parametrize("case", ["claude-stream", "codex", "turnwatch"])
def test_json_lines_saved_as_one_array(case, folder):
    array = append(folder / "array.json", json.dumps(objects(text_of(case)), indent=1))
    assert list(read(array).events) == list(read(save(case, folder)).events)


@pytest.mark.parametrize("case", ["codex", "swe-agent"])
def test_standard_input(case, turnwatch):
    (run,) = objects(turnwatch("replay", "-", "--json", input=text_of(case)).stdout)
    assert (run["format"], run["turns"]) == (case, 4)
    assert run["has_exit_codes"] == (case == "codex")
