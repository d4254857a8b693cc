"""No one file uses up memory or ends the reading of the others, and none passes for clean."""

import gzip
import json
import os
import resource
import sys

import pytest

from tests.formats.span_writers import lines, spans
from tests.formats.writers import text_of
from tests.live import eventually
from tests.transcripts import Claude, Own, Say, Shell, append, jsonl, objects
from turnwatch.core import pipeline
from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.errors import TooLargeError
from turnwatch.core.events import Origin, Skipped, Turn
from turnwatch.core.findings import Closed
from turnwatch.core.formats import decoder, detector, parsing
from turnwatch.core.formats.otlp import reader
from turnwatch.files.policies import load_policy
from turnwatch.offline.audit import audit_file
from turnwatch.offline.parallel import Failure, map_files
from turnwatch.offline.replay import replay_file
from turnwatch.transcripts import files, unpacking
from turnwatch.transcripts.follower import Follower

FALSE = (Shell("pytest", 1), Say("The tests pass."))


def within_400_mb():
    resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)


def events_of(path):
    return list(files.read(path).events)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to this limit")
@pytest.mark.parametrize("command", ["audit", "replay", "scope", "report"])
def test_a_gzip_of_empty_records_ends_nothing(turnwatch, folder, command):
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(b"{}\n" * 333_333) * 100)
    append(folder / "b.jsonl", Claude()(*FALSE))
    done = turnwatch(command, folder, "--json", preexec_fn=within_400_mb)
    assert done.returncode == 3
    assert "1,000 empty records" in done.stdout + done.stderr
    assert str(folder / "b.jsonl") in [each.get("path") for each in objects(done.stdout)]


def subagents(count):
    return "".join(Claude(isSidechain=True, agentId=f"a{n}")(Say("Hi.")) for n in range(count))


@pytest.mark.parametrize(
    ("module", "limit", "text", "cause"),
    [
        (files, "MAX_UNKNOWN_LINES", Own()() + "{}\n" * 200, "100 lines in a row"),
        (files, "MAX_UNKNOWN_LINES", Own()() + "oops\n" * 200, "100 lines in a row"),
        (files, "MAX_LINES", Own()() + "\n" * 200, "100 lines"),
        (files, "MAX_EVENTS", Own()(*[Say("Hi.")] * 200), "100 events"),
        (files, "MAX_RUNS", Own()(*[{"type": "prompt", "text": "Go."}] * 200), "100 runs"),
        (files, "MAX_RUNS", subagents(60), "100 runs"),
        (detector, "MAX_RECORDS", json.dumps([{"turnwatch": 1}, *[{}] * 200]), "100 records"),
        (parsing, "MAX_VALUES", json.dumps([[]] * 200, indent=1), "100 values"),
        (parsing, "MAX_VALUES", json.dumps([{"a": 1}] * 200), "100 values"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused(folder, monkeypatch, module, limit, text, cause):
    monkeypatch.setattr(module, limit, 100)
    (path,) = files.find([append(folder / "a.jsonl", text).parent])
    with pytest.raises(TooLargeError, match=cause):
        events_of(path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_large_file_may_hold_events_in_step_with_its_size(folder, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_EVENTS", 100)
    data = Claude()(*[Shell("ls", 0, os.urandom(300).hex()) for _ in range(100)]).encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert len(events_of(folder / name)) > 300


def test_a_file_of_too_many_claims_is_refused(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_CLAIMS", 100)
    path = append(folder / "a.jsonl", Own()(*[Say("The tests pass.")] * 101))
    with pytest.raises(TooLargeError, match="100 claims"):
        audit_file(path, AuditSettings())
    with pytest.raises(TooLargeError, match="100 claims"):
        replay_file(path, load_policy("default"))


def test_spans_past_the_limit_leave_the_audit_incomplete(folder, monkeypatch):
    monkeypatch.setattr(reader, "MAX_WAITING", 2)
    text = lines(spans([Shell("ls"), *FALSE]))
    audit = audit_file(append(folder / "a.jsonl", text), AuditSettings())
    assert "over 2 spans" in audit.unread_replies


def test_marks_inside_text_are_not_values(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_VALUES", 100)
    value = {"output": '{"a": [1, 2]}, \\' * 200}
    assert parsing.parse(json.dumps(value).encode()) == value


def test_a_gzip_may_grow_only_so_much(folder, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_DOCUMENT", 2**20)
    for name, output in (("real", os.urandom(2**20).hex()), ("alike", "x" * 2**21)):
        (folder / name).write_bytes(gzip.compress(Own()(Shell("ls", 0, output)).encode()))
    assert events_of(folder / "real")
    with pytest.raises(TooLargeError, match="200 times"):
        events_of(folder / "alike")


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [(decoder, "MAX_LINE", "longer than"), (parsing, "MAX_VALUES", "5,000 values")],
)
def test_an_oversized_line_leaves_the_audit_incomplete(folder, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 5000)
    session = Own()
    text = session(Shell("ls")) + jsonl([{"type": "turn", "x": [0] * 6000}]) + session(*FALSE)
    audit = audit_file(append(folder / "a.jsonl", text), AuditSettings())
    assert cause in audit.unread_replies
    assert [claim.verdict for claim in audit.claims] == ["contradicted"]


def test_the_oldest_of_too_many_subagents_is_closed(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_AGENTS", 3)
    core = pipeline.Pipeline("a.jsonl", "claude-code")
    found = [each for name in ("", *"abcd") for each in core.feed(Turn(Origin(1, agent=name)))]
    assert [each.run.agent for each in found if isinstance(each, Closed)] == ["a", "b"]
    assert [run.agent for run in core.open_runs()] == ["", "c", "d"]


def greedy(path):
    if path.name == "raises":
        raise MemoryError
    if path.name == "dies":
        os._exit(1)
    return path.name


@pytest.mark.parametrize(("name", "jobs"), [("raises", 1), ("raises", 2), ("dies", 2)])
def test_a_file_that_uses_up_memory_fails_alone(folder, name, jobs):
    names = [*"abcdefghij", name, *"klmnopqrst"]
    results = list(map_files(greedy, [folder / each for each in names], jobs=jobs))
    failure = results.pop(10)
    assert isinstance(failure, Failure)
    assert "memory" in failure.reason
    assert results == [each for each in names if each != name]


def test_a_followed_document_that_outgrows_a_limit_says_so(folder, monkeypatch):
    path = append(folder / "a.traj", text_of("swe-agent"))
    follower = Follower(path)
    assert follower.poll().events
    monkeypatch.setattr(detector, "MAX_DOCUMENT", path.stat().st_size)
    append(path, "\n")
    follower.poll()
    with pytest.raises(OSError, match="one document of over"):
        follower.poll()
    path.write_text(text_of("swe-agent"))
    assert follower.poll().events


def test_the_rest_of_a_rotated_file_comes_in_batches(folder):
    follower = Follower(path := append(folder / "a.jsonl", Own()(Shell("ls"))))
    follower.poll()
    append(path, f"{'oops' * 25}\n" * 2000).rename(folder / "a.jsonl.1")
    sizes = [sum(type(e) is Skipped for e in follower.poll().events) for _ in range(5)]
    assert max(sizes) < sum(sizes) == 2000


def test_a_sidecar_names_such_a_file_and_watches_the_others(watch, folder):
    sidecar = watch(folder)
    append(folder / "a.jsonl", "{}\n" * 100_000)
    append(folder / "b.jsonl", Own()(Shell("ls")))
    eventually(lambda: sidecar.metric("blind_transcripts") == 1)
    assert "1,000 empty records" in eventually(lambda: sidecar.logged("cannot read"))[0]["cause"]
    eventually(sidecar.runs)
