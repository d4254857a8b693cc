"""The OTLP endpoint of a real sidecar."""

import contextlib
import gzip
import json
import socket
import subprocess
import sys
import time
import zlib

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from tests.live import ENFORCE, TURNWATCH, eventually
from tests.transcripts import append, objects
from turnwatch.clock import Clock
from turnwatch.core.errors import StoreError
from turnwatch.launch.otlp_variables import exporter_variables
from turnwatch.posted.files import PostedFiles
from turnwatch.posted.span_lines import lines_of
from turnwatch.posted.spans import Inbox

TRACE = "5b8efff798038103d269b633813fc60c"
JSON, PROTOBUF = "application/json", "application/x-protobuf"


def span(number, trace=TRACE, **attributes):
    pairs = [
        {"key": key.replace("__", "."), "value": {"stringValue": value}}
        for key, value in attributes.items()
    ]
    start = time.time_ns()
    times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 1)}
    ids = {"traceId": trace, "spanId": f"{number:016x}", "parentSpanId": "f" * 16}
    return ids | times | {"name": "step", "attributes": pairs}


def chat(number, trace=TRACE, **attributes):
    return span(number, trace, gen_ai__operation__name="chat", **attributes)


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def post(sidecar, body, type=JSON, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body)
    headers = {"content-type": type} | {k.replace("_", "-"): v for k, v in headers.items()}
    return sidecar.http.post("/v1/traces", content=content, headers=headers)


def kept(state):
    lines = (line for path in state.glob("spans/*/*") for line in objects(path.read_text()))
    return [line["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for line in lines]


def test_both_encodings_are_taken_and_answered_in_kind(watch, folder, state):
    sidecar = watch(folder)
    message = service.ExportTraceServiceRequest()
    spans = message.resource_spans.add().scope_spans.add().spans
    valid = spans.add(trace_id=bytes.fromhex(TRACE), span_id=(2).to_bytes(8))
    valid.attributes.add(key="gen_ai.request.model")
    spans.add(trace_id=b"short")
    packed = gzip.compress(message.SerializeToString())

    plain = post(sidecar, request(chat(1, TRACE.upper())), f"{JSON}; charset=utf-8")
    binary = post(sidecar, packed, PROTOBUF, content_encoding="gzip")

    assert (plain.status_code, plain.json()) == (200, {})
    assert (binary.status_code, binary.headers["content-type"]) == (200, PROTOBUF)
    partial = service.ExportTraceServiceResponse.FromString(binary.content).partial_success
    assert (partial.rejected_spans, sidecar.metric("rejected_spans_total")) == (1, 1)
    assert [each["spanId"][-1] for each in kept(state)] == ["1", "2"]
    assert [path.stem for path in state.glob("spans/watch/*")] == [TRACE]


def test_bad_requests_get_a_status_that_names_the_cause(watch, folder, state):
    sidecar = watch(folder)
    bomb = gzip.compress(b" " * 2**25)
    refused = [
        (post(sidecar, b"{"), 400, "no OTLP request"),
        (post(sidecar, {"resourceSpans": 3}), 400, "resourceSpans"),
        (post(sidecar, b"{}", "text/plain"), 415, PROTOBUF),
        (post(sidecar, b"{}", content_encoding="br"), 415, "gzip"),
        (post(sidecar, b"{}", content_encoding="gzip"), 400, "damaged"),
        (post(sidecar, bomb, content_encoding="gzip"), 413, "16 MB"),
        (post(sidecar, request(*[chat(1)] * 10_001)), 413, "10,000"),
        (post(sidecar, request(chat(1)), origin="https://elsewhere.example"), 403, "other sites"),
    ]
    for answer, status, cause in refused:
        assert (answer.status_code, cause in answer.json()["message"]) == (status, True)
    broken = post(sidecar, b"\xff\xff", PROTOBUF)
    assert (broken.status_code, "no OTLP" in Status.FromString(broken.content).message) == (
        400,
        True,
    )
    assert post(sidecar, b"", PROTOBUF).status_code == post(sidecar, {}).status_code == 200
    assert kept(state) == []


def test_a_busy_sidecar_asks_to_be_tried_again(watch, folder):
    sidecar = watch(folder)
    host, port = sidecar.url.removeprefix("http://").split(":")
    head = f"POST /v1/traces HTTP/1.1\r\nhost: {host}\r\ncontent-type: {JSON}\r\ncontent-length: 9"
    with contextlib.ExitStack() as slow:
        for _ in range(8):
            slow.enter_context(socket.create_connection((host, port))).send(
                f"{head}\r\n\r\n".encode()
            )
        eventually(lambda: post(sidecar, {}).headers.get("retry-after") == "2")
        assert sidecar.http.get("/healthz").is_success
    eventually(lambda: post(sidecar, {}).is_success)


def test_secrets_are_gone_before_spans_are_written(tmp_path):
    messages = json.dumps([{"content": 'run\nAPI_TOKEN="hunter2a"', "password": "hunter2b"}])
    secret = chat(1, gen_ai__input__messages=messages, http__api_key="hunter2c")
    secret["status"] = {"message": "postgres://app:hunter2d@db failed"}
    secret["attributes"].append({"key": "blob", "value": {"bytesValue": "hunter2e"}})
    Inbox(tmp_path, "watch", Clock()).take(lines_of(request(secret)))
    (written,) = kept(tmp_path)
    assert "hunter2" not in json.dumps(written)
    assert json.loads(written["attributes"][1]["value"]["stringValue"])[0]["content"][:4] == "run\n"


@pytest.mark.parametrize(
    "written",
    [
        lambda text: json.dumps([{"arguments": json.dumps({"command": text})}]),
        lambda text: json.dumps([{"content": text}])[:-3],
        lambda text: json.dumps([{"arguments": json.dumps({"command": text})}])[:-3],
        lambda text: repr({"command": text}),
        json.dumps,
    ],
    ids=["JSON within JSON", "cut short by the SDK", "both", "Python", "a JSON string"],
)
@pytest.mark.parametrize(
    "text",
    [
        f"cat token\nghp_{'hunter2' * 5}",
        f"name\tsk-proj-{'hunter2' * 5}",
        "cd app\nmysql -phunter2",
        "cd app\ncurl -u me:hunter2 localhost",
        "cd app\nsshpass -p hunter2 ssh db",
        "deploy\t--password hunter2",
        'export DB_PASSWORD="hunter2" && ./migrate',
        'deploy --password "a hunter2"',
        r'curl -d "{\"password\": \"hunter2\"}" localhost',
    ],
)
def test_no_escape_hides_a_secret(text, written):
    (line,) = lines_of(request(chat(1, input__value=written(text))))
    assert b"hunter2" not in line.data


def test_a_secret_in_a_list_of_arguments_is_masked():
    words = ["node", "agent.js", "--api-key", "hunter2"]
    listed = {"arrayValue": {"values": [{"stringValue": word} for word in words]}}
    sent = request(chat(1, input__value=json.dumps({"command": words})))
    sent["resourceSpans"][0]["resource"] = {"attributes": [{"key": "args", "value": listed}]}
    (line,) = lines_of(sent)
    assert (b"hunter2" in line.data, line.data.count(b"agent.js")) == (False, 2)


def test_a_span_that_could_not_be_read_later_is_rejected_now(tmp_path):
    sent = request(chat(1) | {"startTimeUnixNano": "soon"}, chat(2))
    assert Inbox(tmp_path, "watch", Clock()).take(lines_of(sent)).rejected == 1
    assert len(kept(tmp_path)) == 1


@pytest.mark.parametrize("text", ["[" * 100_000, "[" * 600 + "]" * 600], ids=["open", "closed"])
def test_a_result_of_many_brackets_costs_no_batch(tmp_path, text):
    odd = chat(1, output__value=text, input__value=f"{text} API_TOKEN=hunter2")
    Inbox(tmp_path, "watch", Clock()).take(lines_of(request(odd, chat(2, "a" * 32))))
    assert len(kept(tmp_path)) == 2
    assert "hunter2" not in json.dumps(kept(tmp_path))


def test_a_trace_is_kept_whole_once_it_shows_an_agent_and_else_not_at_all(tmp_path):
    inbox = Inbox(tmp_path, "watch", Clock())
    search = span(2, "a" * 32, openinference__span__kind="RETRIEVER")
    inbox.take(lines_of(request(span(1), search)))
    assert kept(tmp_path) == []
    inbox.take(lines_of(request(chat(3))))
    inbox.take(lines_of(request(span(4))))
    assert [each["spanId"][-1] for each in kept(tmp_path)] == ["1", "3", "4"]


def test_a_full_trace_is_refused_alone_and_a_full_folder_for_now(tmp_path, monkeypatch):
    monkeypatch.setattr(PostedFiles, "MAX_FILE_BYTES", 900)
    inbox = Inbox(tmp_path, "watch", Clock())
    for number in range(1, 9):
        taken = inbox.take(lines_of(request(chat(number), chat(1, f"{number:032x}"))))
    assert (taken.rejected, len(taken.paths)) == (1, 1)
    monkeypatch.setattr(PostedFiles, "MAX_BYTES", 60_000)
    with pytest.raises(StoreError, match="at its limit"):
        inbox.take(lines_of(request(chat(5, "b" * 32))))


def test_a_span_whose_content_has_no_room_is_still_counted(tmp_path, monkeypatch, turnwatch):
    monkeypatch.setattr(PostedFiles, "MAX_FILE_BYTES", 20_000)
    inbox = Inbox(tmp_path, "watch", Clock())
    for number in range(1, 11):
        said = json.dumps([{"role": "user", "content": "word " * 1500}])
        paid = chat(number, gen_ai__input__messages=said)
        paid["attributes"].append({"key": "gen_ai.usage.cost", "value": {"doubleValue": 1.0}})
        assert not inbox.take(lines_of(request(paid))).rejected
    assert sum("word" in json.dumps(each) for each in kept(tmp_path)) == 2
    runs = objects(turnwatch("replay", tmp_path / "spans", "--json").stdout)
    assert sum(run["cost"] for run in runs) == 10


def test_the_claims_in_a_span_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(PostedFiles, "MAX_BYTES", 100_000)
    claims = " ".join(f"All {n} tests pass." for n in range(1, 300))
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": claims}]}]
    sent = request(chat(1, gen_ai__output__messages=json.dumps(reply)))
    with pytest.raises(StoreError, match="at its limit"):
        Inbox(tmp_path, "watch", Clock()).take(lines_of(sent))


def test_a_line_torn_by_a_crash_spoils_no_later_one(tmp_path):
    append(tmp_path / "spans" / "watch" / f"{TRACE}.jsonl", '{"resourceSp')
    Inbox(tmp_path, "watch", Clock()).take(lines_of(request(chat(1))))
    assert len(kept(tmp_path)) == 1


def test_spans_under_watch_signal_nobody(watch, agent, folder, tmp_path):
    """Not even the process that --pid names, or a collector that holds its file open."""
    policy = append(tmp_path / "p.toml", "version = 1\n[caps]\nturns = 2\n")
    collector = agent(folder / "traces.jsonl")
    sidecar = watch(folder, "--pid", collector.pid, "--policy", policy, *ENFORCE)
    post(sidecar, request(*map(chat, range(1, 6))))
    collector.write(json.dumps(request(*(chat(n, "a" * 32) for n in range(1, 6)))) + "\n")
    eventually(lambda: len(sidecar.entries("decision", rule="max_turns", action="escalate")) == 2)
    for run in sidecar.runs():
        assert sidecar.api(f"runs/{run['run']}/stop", {}).status_code == 409
    assert collector.alive


def test_run_takes_spans_from_its_child_alone(turnwatch, state):
    child = (
        "import httpx, json, os, sys\n"
        "for url in os.environ['TURNWATCH_URL'], os.environ['OTEL_EXPORTER_OTLP_ENDPOINT']:\n"
        "    print(httpx.post(url + '/v1/traces', json=json.loads(sys.argv[1])).status_code)"
    )
    body = json.dumps(request(chat(1)))
    done = turnwatch("run", "--otlp", "--state", state, "--", sys.executable, "-c", child, body)
    assert done.stdout.split() == ["403", "200"]
    assert len(kept(state)) == 1


SENDER = """
import httpx, json, os, sys, time
httpx.post(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces", json=json.loads(sys.argv[1]))
print(flush=True)
for body in sys.stdin:
    httpx.post(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces", json=json.loads(body))
    time.sleep(2)
"""


def test_two_children_in_one_trace_answer_each_for_its_own_spans(turnwatch, state):
    """A CI job hands one parent context to all that it starts."""
    run = ["run", "--otlp", "--state", state, "--enforce", "--max-turns"]
    sender = ["--", sys.executable, "-c", SENDER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*TURNWATCH, *run, "3", *sender, json.dumps(request(chat(1)))], **pipes
    ) as frugal:
        frugal.stdout.readline()
        turnwatch(*run, 99, *sender, json.dumps(request(*map(chat, range(10, 19)))), input="")
        frugal.communicate(json.dumps(request(chat(2))) + "\n")
    assert frugal.returncode == 0
    for command in (["status", "--state", state], ["replay", state / "spans"]):
        runs = objects(turnwatch(*command, "--json").stdout)
        assert sorted(each["turns"] for each in runs) == [2, 9]


def test_spans_that_are_refused_end_a_capped_child(turnwatch, state):
    bodies = [json.dumps(request(chat(1))), json.dumps({"resourceSpans": 7})]
    run = ["run", "--otlp", "--state", state, "--max-turns=9"]
    sender = ["--", sys.executable, "-c", SENDER + "time.sleep(60)", bodies[0]]
    done = turnwatch(*run, *sender, input=bodies[1])
    assert done.returncode == 3
    assert "--max-turns of 9 turns cannot hold: some of its spans were refused" in done.stderr


def test_a_child_that_sent_no_span_is_told_of_its_exporter(turnwatch, state):
    assert "OTLP exporter" in turnwatch("run", "--otlp", "--state", state, "--", "true").stderr


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [({}, "ours"), ({"NO_PROXY": "a, b", "no_proxy": "b"}, "b,a,ours"), ({"NO_PROXY": "*"}, "*")],
)
def test_no_proxy_stands_between_the_child_and_us(inherited, expected):
    variables = exporter_variables("http://ours:1", inherited)
    assert variables["NO_PROXY"] == variables["no_proxy"] == expected


def test_a_body_may_be_deflated(watch, folder):
    packed = zlib.compress(json.dumps(request(chat(1))).encode())
    assert post(watch(folder), packed, content_encoding="deflate").status_code == 200


def test_the_childs_own_settings_cannot_send_its_spans_elsewhere():
    own = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "x", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    variables = own | exporter_variables("http://ours", own)
    assert variables["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] == "http://ours/v1/traces"
    assert variables["OTEL_EXPORTER_OTLP_PROTOCOL"] == "http/protobuf"


def test_a_slow_body_gets_a_status_that_exporters_retry(watch, folder):
    url = watch(folder).http.base_url
    head = (
        f"POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-type: {JSON}\r\ncontent-length: 9"
    )
    with socket.create_connection((url.host, url.port)) as slow:
        slow.sendall(f"{head}\r\n\r\n{{".encode())
        reply = slow.recv(4096)
    assert (reply.split()[1], b"retry-after" in reply) == (b"503", True)
