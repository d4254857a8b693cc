"""Spans give the same runs, however they arrive."""

import gc
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.span_writers import CONVENTIONS, ROOT, START, lines, pairs, request, span, spans
from tests.formats.writers import SCENARIO
from tests.transcripts import FAILED, PASSED, Say, Shell, append, healthy, jsonl, looping, objects
from turnwatch.core.account.caps import Used, standing
from turnwatch.core.audit.records import AuditSettings
from turnwatch.core.events import Result, Rewind
from turnwatch.core.formats.decoder import LineDecoder
from turnwatch.core.formats.otlp.reader import MAX_TRACES_WITHOUT_AGENT, SpanReader
from turnwatch.core.formats.otlp.tree import SpanTree
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.lifecycle.state import State
from turnwatch.core.listing import Listed
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.policy.schema import Caps
from turnwatch.core.records import ClaimJudged
from turnwatch.files.policies import load_policy
from turnwatch.offline.audit import audit_file, scope_file
from turnwatch.offline.replay import replay_file
from turnwatch.transcripts.files import find, read
from turnwatch.views.status import row

OTHER = "1" * 32
POLICY = load_policy("default")
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "research"}


@pytest.fixture
def saved(tmp_path_factory):
    return lambda found, **how: append(
        tmp_path_factory.mktemp("a") / "a.jsonl", lines(found, **how)
    )


def traces(path):
    return [run.trace for run in replay_file(path, POLICY)]


def delegating(convention="genai", start=START, *, named=True):
    """Between the root's two turns, a tool runs an agent."""
    names = ("lead", "helper") if named else (None, None)
    first, ran, *_ = spans(SCENARIO, convention, start=start, name=names[0])
    last, root = spans([Say("Done.")], convention, start=start + 9, name=names[0])
    inner = spans(SCENARIO, convention, start=start + 2, id="e" * 16, parent="d1", name=names[1])
    tool = span("d1", ROOT, start + 1, start + 8, TOOL)
    return [first, ran, *inner, tool, last | {"spanId": "d2"}, root]


def followed(batches):
    """The runs and the standing claims after these reads, and how often it began again."""
    decoder, pipeline = LineDecoder(FORMATS["otlp"]), Pipeline("a", "otlp", [POLICY])
    claims, rewinds = {}, 0
    for batch in batches:
        for event in decoder.feed(jsonl([request(batch)]).encode()) + decoder.translator.flush():
            if isinstance(event, Rewind):
                rewinds += 1
                claims.pop(event.at.lane, None)
            for found in pipeline.feed(event):
                if isinstance(found, ClaimJudged):
                    claims.setdefault(event.at.lane, []).append((found.key, found.claim.verdict))
    fields = ("session", "agent", "task", "turns", "bill", "ended", "reading", "peak", "missing")
    runs = {run.id: [getattr(run, name) for name in fields] for run in pipeline.open_runs()}
    return (runs, claims), rewinds


@settings(max_examples=60, deadline=None)
@given(st.data(), st.sampled_from(list(CONVENTIONS)), st.booleans(), st.booleans())
def test_order_batches_and_repeats_change_nothing(data, convention, content, named):
    steps = [*looping(3), Say("All tests pass.")]
    found = delegating(convention, named=named)
    found += spans(steps, convention, content=content, trace=OTHER)
    sent = data.draw(st.permutations(found + data.draw(st.lists(st.sampled_from(found)))))
    size = data.draw(st.integers(1, 8))
    expected, _ = followed([found])
    assert sorted(run[3] for run in expected[0].values()) == [2, 4, 4]
    assert followed(sent[at : at + size] for at in range(0, len(sent), size))[0] == expected


def in_graph_nodes(found, outer=""):
    """As LangGraph has them: each step within a node of its own, which ends after it."""
    for n, each in enumerate(found):
        where = {"langgraph_node": "agent", "langgraph_checkpoint_ns": f"{outer}agent:{n}"}
        id, about = f"n{each['spanId']}", pairs({"metadata": where})
        if each["spanId"] == ROOT:
            yield each
            continue
        yield each | {"parentSpanId": id, "attributes": each["attributes"] + about}
        kind = pairs({"openinference.span.kind": "AGENT"})
        yield each | {"spanId": id, "attributes": kind + about}


def test_a_graphs_nodes_are_no_subagents_but_a_graph_within_a_tool_is(saved):
    outer = list(in_graph_nodes(spans(SCENARIO, "openinference")))
    inner = spans(looping(2), "openinference", start=START + 0.5, id="e" * 16)
    runs = traces(saved([*outer, *in_graph_nodes(inner, "tools:1|")]))
    assert [(run.subagent, run.turns) for run in runs] == [(False, 4), (True, 2)]


@pytest.mark.parametrize(
    "found",
    [spans(SCENARIO), delegating(), list(in_graph_nodes(spans(SCENARIO, "openinference")))],
    ids=["flat", "subagent", "graph"],
)
def test_spans_that_come_as_they_end_are_read_once(found):
    assert followed([each] for each in found) == (followed([found])[0], 0)


def test_the_work_grows_with_the_spans_and_not_with_their_square(monkeypatch):
    asked, owner = [], SpanTree.owner
    monkeypatch.setattr(SpanTree, "owner", lambda *both: asked.append(1) or owner(*both))
    found = list(in_graph_nodes(spans([*healthy(100), Say("Done.")], content=False)))
    followed([each] for each in found)
    assert len(found) <= len(asked) < 4 * len(found)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_tokens_are_counted_once_and_by_kind(saved, convention):
    root, helper = traces(saved(delegating(convention)))
    assert (root.tokens, helper.tokens, helper.subagent) == (2100, 4200, True)
    assert (helper.bill.usage["gpt-4o"].cache_read, helper.ended) == (1600, "finished")
    assert root.session == helper.session == delegating()[0]["traceId"]


@pytest.mark.parametrize("inner_has_content", [True, False])
def test_a_request_that_two_instrumentations_record_is_one_turn(saved, inner_has_content):
    twins = [
        each | {"spanId": f"i{each['spanId']}", "parentSpanId": each["spanId"]}
        for each in spans(SCENARIO, "openinference", content=inner_has_content)[:-1]
    ]
    found = [each for pair in zip(twins, spans(SCENARIO), strict=False) for each in pair]
    expected, _ = followed([spans(SCENARIO)])
    assert followed([each] for each in [*found, spans(SCENARIO)[-1]])[0] == expected


def test_a_collectors_traces_do_not_mix(folder):
    claiming = spans([Say("All tests pass.")], start=START + 3, trace=OTHER)
    web = [span("aa", "", START, START + 1, {"http.route": "/"}, "2" * 32)]
    records = [request(web), {"resourceMetrics": []}, request([*claiming, *spans(SCENARIO)])]
    path = append(folder / "traces.json", jsonl(records))
    assert [(run.number, run.turns) for run in traces(path)] == [(1, 4), (2, 1)]
    report = audit_file(path, AuditSettings())
    assert [claim.verdict for claim in report.claims] == ["supported", "unsupported"]
    assert report.skipped_lines == 0


def test_other_services_traces_do_not_fill_memory():
    reader = SpanReader()
    for batch in range(30):
        web = [span("aa", "", START, START, {}, f"{batch}-{n}") for n in range(100)]
        assert [*reader.read(request(web), batch), *reader.flush()] == []
    gc.collect()
    assert (
        sum(isinstance(each, SpanTree) for each in gc.get_objects())
        < 1.5 * MAX_TRACES_WITHOUT_AGENT
    )


def test_one_request_may_be_pretty_printed(folder):
    path = append(folder / "a.json", json.dumps(request(spans(SCENARIO)), indent=2))
    assert find([folder]) == [path]
    assert [(run.turns, run.ended) for run in traces(path)] == [(4, "finished")]


def test_a_bad_span_is_counted_and_harms_no_other(folder):
    bad = span("aa", "", START, START, {}) | {"endTimeUnixNano": "soon"}
    rings = [span(a, b, START, START, TOOL, OTHER) for a, b in ("ab", "ba")]
    path = append(folder / "a.jsonl", jsonl([request([bad, *rings, *spans(SCENARIO)])]))
    assert [(run.trace.turns, run.skipped_lines) for run in replay_file(path, POLICY)] == [(4, 1)]


def test_an_error_status_is_a_failure_and_no_status_is_unknown(saved):
    found = spans([Shell("make", None), Shell("make", None), Shell("make", None, "Exit code 2")])
    found[1]["status"] = {"code": 2}
    results = [each for each in read(saved(found)).events if isinstance(each, Result)]
    assert [(each.status, each.exit_code) for each in results] == [
        ("failed", None),
        ("unknown", None),
        ("failed", 2),
    ]


def test_without_tool_spans_results_come_from_the_next_request(saved):
    (run,) = replay_file(saved(spans(looping(30))[::2]), POLICY)
    assert max(decision.tier for decision in run.decisions) >= 2


@pytest.mark.parametrize("lost", [(3,), (2, 3), (0, 1, 2, 3)])
def test_a_missing_span_makes_no_claim_false(saved, lost):
    found = spans([Shell("pytest", 1, FAILED), Shell("pytest", 0, PASSED), Say("All tests pass.")])
    path = saved(each for n, each in enumerate(found) if n not in lost)
    assert [claim.verdict for claim in audit_file(path, AuditSettings()).claims] == ["weak"]


@pytest.mark.parametrize("convention", ["genai", "openinference"])
@pytest.mark.parametrize("every", [1, 2], ids=["with tool spans", "without"])
def test_spans_without_content_are_no_loop(saved, convention, every):
    path = saved(spans(looping(60), convention, content=False)[::every])
    (run,) = replay_file(path, POLICY)
    assert (run.trace.turns, run.trace.tokens, run.decisions) == (60, 63_000, [])
    assert run.trace.reading.stale_turns == run.trace.reading.repeated_calls == 0
    assert run.trace.reading.top_share == (1 if every == 1 else 0)
    assert len(scope_file(path).opaque) == (60 if every == 1 else 0)


@pytest.mark.parametrize(
    ("command", "scope", "setting"),
    [
        ("replay", "pydantic-ai", "include_content"),
        ("audit", "openinference.instrumentation.langchain", "OPENINFERENCE_HIDE_"),
        ("report", "any", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
    ],
)
def test_what_is_missing_is_said_with_its_setting(saved, turnwatch, command, scope, setting):
    said = turnwatch(command, saved(spans(SCENARIO, content=False), scope=scope)).stdout
    assert "lack replies, arguments and results" in said
    assert setting in said


def test_an_empty_reply_is_not_missing_content(saved):
    assert [run.missing for run in traces(saved(spans([Shell("ls"), Say("")])))] == [""]


CALL = {"name": "bash", "arguments": json.dumps({"command": "pytest -q"})}
CONVERTED = [  # by LangChain's convert_to_openai_messages
    {"role": "user", "content": "Fix it."},
    {
        "role": "assistant",
        "tool_calls": [{"type": "function", "id": "c", "function": CALL}],
        "content": "",
    },
    {"role": "tool", "name": "bash", "tool_call_id": "c", "content": FAILED},
    {"role": "assistant", "content": "All tests pass."},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
    {"type": "reasoning", "id": "rs_1", "summary": []},
    {"type": "function_call", "call_id": "c", **CALL},
    {"type": "function_call_output", "call_id": "c", "output": FAILED},
    {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "All tests pass."}],
    },
]


@pytest.mark.parametrize("messages", [CONVERTED, RESPONSES])
def test_a_frameworks_messages_need_no_spans(folder, turnwatch, messages):
    path = append(folder / "a.json", json.dumps(messages))
    assert [(run.format, run.turns) for run in traces(path)] == [("openai-messages", 2)]
    (report,) = objects(turnwatch("audit", path, "--json").stdout)
    assert [claim["verdict"] for claim in report["claims"]] == ["contradicted"]


def chats(*changes):
    """A model span for each, with these attributes changed."""
    usual = CONVENTIONS["genai"].model()
    return [
        span(f"{n:016x}", ROOT, START + n, START + n + 1, usual | each)
        for n, each in enumerate(changes, 1)
    ]


def test_one_spans_own_cost_is_added_to_the_others(saved):
    (alone,) = traces(saved(chats({})))
    (mixed,) = traces(saved(chats({}, {"operation.cost": 0.5})))
    assert mixed.cost == pytest.approx(alone.cost + 0.5)


def test_a_response_without_tokens_is_not_free(saved):
    left_out = dict.fromkeys(key for key in CONVENTIONS["genai"].model() if ".usage." in key)
    (run,) = traces(saved(chats({}, left_out)))
    assert (run.cost, run.bill.known > 0) == (None, True)
    (cap,) = standing(Caps(cost=5), Used(unpriced=run.bill.unpriced))
    assert "cannot hold: some turns have recorded no tokens" in cap.reason
    for free in (dict.fromkeys(left_out, 0), left_out | {"error.type": "429"}):
        assert traces(saved(chats({}, free)))[0].cost == run.bill.known


@pytest.mark.parametrize("key", ["gen_ai.provider.name", "gen_ai.system", "llm.provider"])
def test_a_local_model_has_not_the_price_of_its_hosted_namesake(saved, key):
    named = {"gen_ai.request.model": "deepseek-r1"}
    assert traces(saved(chats(named)))[0].cost
    assert traces(saved(chats(named | {key: "Ollama"})))[0].cost is None


def test_a_run_is_named_by_its_own_prompt_and_its_service(tmp_path):
    earlier = [("user", "Which tables are old?", None), ("assistant", "Two.", None)]
    said, _ = CONVENTIONS["genai"].content([*earlier, ("user", "Drop them.", None)], earlier[1])
    sent = request(chats(said))
    sent["resourceSpans"][0]["resource"] = {"attributes": pairs({"service.name": "depot"})}
    (run,) = traces(append(tmp_path / "a.jsonl", jsonl([sent])))
    shown = row(Listed(State(run=run)), START)
    assert (shown["task"], shown["project"]) == ("Drop them.", "depot")
