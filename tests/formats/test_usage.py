"""Each format's tokens by kind and model, and the agents' own figures in dollars."""

import math

import pytest
from msgspec.structs import replace

from tests.formats.opencode_writers import opening, response
from tests.transcripts import Say
from turnwatch.core.events import Origin, Prose, Skipped, Usage
from turnwatch.core.formats.readers import (
    atif,
    claude,
    codex,
    codex_exec,
    copilot,
    cursor,
    gemini,
    messages,
    mini_swe,
    native,
    opencode,
    openhands,
    swe_agent,
)
from turnwatch.core.formats.translator import Translator

AT = Origin(0)
SONNET = "claude-sonnet-4-5"
ANTHROPIC = {
    "input_tokens": 10,
    "cache_read_input_tokens": 700,
    "cache_creation_input_tokens": 290,
    "cache_creation": {"ephemeral_1h_input_tokens": 90},
    "output_tokens": 50,
}
OPENAI = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "prompt_tokens_details": {"cached_tokens": 700},
}
CODEX = {"input_tokens": 1000, "cached_input_tokens": 700, "output_tokens": 50}
COPILOT = {"inputTokens": 1000, "cacheReadTokens": 700, "outputTokens": 50}
CACHED = Usage(AT, 1000, 50, 700)
WRITTEN = Usage(AT, 1000, 50, 700, 290, 90)


def in_total(usage, cost):
    """Its cost is what a running total grew by."""
    return replace(usage, cost=cost, cost_covers_earlier=True)


def usages(format, *records):
    events = Translator(format).translate_all(records)
    assert not [event for event in events if isinstance(event, Skipped)]
    return [replace(event, at=AT) for event in events if isinstance(event, Usage)]


def in_document(format, document):
    return usages(format, *format.split_document(document))


def costs(found):
    return pytest.approx([usage.cost for usage in found if usage.cost])


def reply(usage, model=SONNET):
    message = {"id": "m", "model": model, "content": "Hello.", "usage": usage}
    return {"type": "assistant", "message": message}


def test_claude_counts_each_kind_once_though_its_lines_repeat_them():
    lines = [reply(ANTHROPIC | {"output_tokens": n}) for n in (50, 50, 80)]
    assert usages(claude.SESSION, *lines) == [WRITTEN, Usage(AT, 0, 30)]


@pytest.mark.parametrize(
    ("model", "total_input", "expected"),
    [(SONNET, 10, [0.25]), (SONNET, 20, []), ("glm-5", 10, [])],
    ids=["this-run-alone", "with-subagents-or-earlier-work", "a-guess-for-a-foreign-model"],
)
def test_claudes_own_figure_counts_only_for_exactly_this_runs_tokens(model, total_input, expected):
    total = {
        "inputTokens": total_input,
        "cacheReadInputTokens": 700,
        "cacheCreationInputTokens": 290,
        "outputTokens": 50,
        "costUSD": 0.25,
    }
    result = {"type": "result", "usage": ANTHROPIC, "modelUsage": {model: total}}
    assert costs(usages(claude.STREAM, reply(ANTHROPIC, model), result)) == expected


def test_our_own_format_has_every_kind():
    usage = {
        "input_tokens": 1000,
        "output_tokens": 50,
        "cache_read_tokens": 700,
        "cache_write_tokens": 290,
        "cache_write_1h_tokens": 90,
        "model": "m",
        "cost": "0.5",
    }
    found = usages(native.FORMAT, {"type": "turn", "usage": usage})
    assert found == [in_total(replace(WRITTEN, model="m"), 0.5)]


@pytest.mark.parametrize(
    "impossible",
    [
        *({"cost": cost} for cost in (-1, math.nan, math.inf, "nan", 1e300, 10**400, True, [1])),
        *({"cache_read_tokens": n} for n in (-1, math.nan, 1001, {}, True)),
        {"cache_read_tokens": 600, "cache_write_tokens": 600},
        {"cache_write_1h_tokens": 1},
        {"model": ["m"]},
    ],
    ids=lambda case: str(case)[:50],
)
def test_an_impossible_value_costs_nothing_else_of_its_record(impossible):
    usage = {"input_tokens": 1000, "output_tokens": 50} | impossible
    events = Translator(native.FORMAT).translate_all(
        [{"type": "turn", "text": "Hi", "usage": usage}]
    )
    assert events[1:] == [Usage(Origin(1), 1000, 50), Prose(Origin(1), "Hi")]


def test_codex_totals_that_skip_a_response_are_a_sum():
    def counted(responses):
        total = {key: n * responses for key, n in CODEX.items()}
        info = {"total_token_usage": total, "last_token_usage": CODEX}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    found = usages(codex.FORMAT, *map(counted, (5, 6, 6, 8)))
    assert found == [CACHED, CACHED, Usage(AT, 2000, 100, 1400, is_sum=True)]


@pytest.mark.parametrize(
    ("format", "record"),
    [
        (codex_exec.FORMAT, {"type": "turn.completed", "usage": CODEX}),
        (cursor.STREAM, {"type": "result", "usage": COPILOT | {"inputTokens": 300}}),
        (gemini.STREAM, {"type": "result", "stats": CODEX | {"cached": 700}}),
    ],
    ids=["codex", "cursor", "gemini"],
)
def test_a_stream_ends_with_a_sum(format, record):
    assert usages(format, record) == [replace(CACHED, is_sum=True)]


def test_geminis_stream_splits_its_sum_by_model():
    each = {"input_tokens": 1000, "output_tokens": 50, "cached": 700}
    stats = {key: 2 * n for key, n in each.items()} | {"models": {"a": each, "b": each}}
    found = usages(gemini.STREAM, {"type": "result", "stats": stats})
    assert found == [replace(CACHED, model=model, is_sum=True) for model in "ab"]


def test_gemini():
    tokens = {"input": 1000, "cached": 700, "output": 20, "thoughts": 30}
    assert usages(gemini.SESSION, {"type": "gemini", "id": "a", "tokens": tokens}) == [CACHED]


def test_copilots_totals_go_to_their_models_and_premium_requests_are_no_dollars():
    message = {"type": "assistant.message", "data": {"model": "b", "outputTokens": 50}}
    each = {"usage": COPILOT, "requests": {"cost": 3}}
    shutdown = {"type": "session.shutdown", "data": {"modelMetrics": {"a": each, "b": each}}}
    assert usages(copilot.FORMAT, message, shutdown) == [
        Usage(AT, 0, 50, model="b"),
        replace(CACHED, model="a", is_sum=True),
        Usage(AT, 1000, 0, 700, model="b", is_sum=True),
    ]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (ANTHROPIC, WRITTEN),
        (OPENAI, CACHED),
        (
            CODEX | {"cached_input_tokens": 0, "input_tokens_details": {"cached_tokens": 700}},
            CACHED,
        ),
        (OPENAI | ANTHROPIC, WRITTEN),
        (OPENAI | ANTHROPIC | {"prompt_tokens": 710}, WRITTEN),
        (OPENAI | {"cost": 0.5}, replace(CACHED, cost=0.5)),
        (OPENAI | {"cost": 0.01, "is_byok": True}, CACHED),
    ],
    ids=["anthropic", "chat", "responses", "litellm", "early-litellm", "openrouter", "only-a-fee"],
)
def test_each_api(usage, expected):
    message = {"role": "assistant", "content": "Hello.", "usage": usage}
    assert usages(messages.OPENAI, message) == [expected]


@pytest.mark.parametrize(("own", "expected"), [({"cost": 0.2}, [0.2, 0.2, 0.1]), ({}, [0.5])])
def test_mini_swe_agents_total_adds_only_what_its_steps_left_out(own, expected):
    step = {"role": "assistant", "content": "", "extra": {"response": {"usage": OPENAI}} | own}
    info = {"mini_version": "1", "exit_status": "Submitted", "model_stats": {"instance_cost": 0.5}}
    assert costs(in_document(mini_swe.FORMAT, {"info": info, "messages": [step, step]})) == expected


def test_swe_agent():
    stats = {"tokens_sent": 1000, "tokens_received": 50, "instance_cost": 0.5, "total_cost": 9}
    document = {"trajectory": [], "info": {"exit_status": "submitted", "model_stats": stats}}
    assert in_document(swe_agent.FORMAT, document) == [
        in_total(Usage(AT, 1000, 50, is_sum=True), 0.5)
    ]


def trajectory(*steps, name="claude-code", **more):
    totals = {"total_prompt_tokens": 1000, "total_cached_tokens": 700, "total_cost_usd": 0.5}
    about = {"schema_version": "ATIF-v1.7", "agent": {"name": name}, "final_metrics": totals}
    return in_document(atif.FORMAT, about | {"steps": list(steps)} | more)


METRICS = {"prompt_tokens": 1000, "completion_tokens": 50, "cached_tokens": 700, "extra": ANTHROPIC}
STEP = {"source": "agent", "message": "Hello.", "metrics": METRICS}
ASKED = {"source": "user", "message": "Go on."}


def test_atif():
    assert trajectory(STEP) == [WRITTEN, in_total(Usage(AT, 0, 0, is_sum=True), 0.5)]
    only_total = in_total(Usage(AT, 1000, 0, 700, is_sum=True), 0.5)
    assert trajectory(STEP | {"metrics": None}) == [only_total]
    priced = STEP | {"metrics": METRICS | {"cost_usd": 0.25}}
    assert costs(trajectory(priced, priced)) == [0.25, 0.25]


def test_an_atif_total_that_holds_other_runs_is_left_out():
    delegated = {"results": [{"subagent_trajectory_ref": [{"trajectory_path": "sub.json"}]}]}
    assert costs(trajectory(STEP | {"observation": delegated})) == []
    assert costs(trajectory(STEP | {"is_copied_context": True}, STEP)) == []
    assert costs(trajectory(ASKED, STEP, ASKED, STEP, name="devin")) == []


def test_an_atif_total_that_stops_before_claude_code_was_woken_is_left_out():
    assert costs(trajectory(ASKED, STEP, ASKED, STEP)) == []


def test_openhands_v0_stops_using_its_total_once_a_delegate_is_in_it():
    def action(id, name):
        origin = {"model_response": {"id": f"r{id}", "usage": OPENAI}}
        metrics = {"accumulated_cost": id / 4}
        own = {"id": id, "source": "agent", "action": name, "llm_metrics": metrics}
        return own | {"tool_call_metadata": origin}

    back = {"id": 4, "source": "agent", "observation": "delegate"}
    records = (
        action(1, "think"),
        action(2, "delegate"),
        action(3, "think"),
        back,
        action(5, "think"),
    )
    assert usages(openhands.V0, *records) == [in_total(CACHED, 0.25)] * 2 + [CACHED] * 2


def test_the_openhands_sdk_has_a_cost_for_each_response():
    each = {"prompt_tokens": 1000, "completion_tokens": 50, "cache_read_tokens": 700}
    metrics = {
        "accumulated_cost": 0.75,
        "accumulated_token_usage": {key: 2 * n for key, n in each.items()},
        "token_usages": [each | {"response_id": id} for id in "ab"],
        "costs": [{"cost": 0.25}, {"cost": 0.5}],
    }
    state = {openhands.KEY: {"stats": {"usage_to_metrics": {"agent": metrics}}}}
    said = {"kind": "MessageEvent", "source": "agent", "llm_message": {}}
    found = usages(openhands.SDK, state, *(said | {"llm_response_id": id} for id in "ab"))
    assert found == [in_total(CACHED, 0.25), in_total(CACHED, 0.5)]


def test_opencode_names_the_provider_of_a_local_model():
    records = opening() + response("msg_1", Say("Done."), providerID="ollama")
    events = Translator(opencode.STORE).translate_all(records)
    assert [each.model for each in events if getattr(each, "model", "")] == ["ollama/gpt-test"]
