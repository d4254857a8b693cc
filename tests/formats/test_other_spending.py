"""Gemini's compression, and what Copilot and spans say of who serves a model."""

import pytest

from tests.formats.billing import billed, events_of, stamp
from turnwatch.core.events import Prompt, Prose, Turn

MINI = "gpt-5-mini"


@pytest.mark.parametrize(
    "ending", [[{"$patch": {"removeIds": ["0", "1"]}}], []], ids=["$patch", "none"]
)
def test_what_gemini_keeps_in_a_compression_is_not_new(ending):
    def said(kind, text, **more):
        return {"type": kind, "content": text if more else [{"text": text}], **more}

    messages = [
        said("user", "Weigh the parcels."),
        said("gemini", "All tests pass.", model="gemini-2.5-pro"),
        said("user", "<scratchpad>Hm.</scratchpad>\n<state_snapshot>Weighing.</state_snapshot>"),
        said("gemini", "Got it."),
        said("user", "Weigh the parcels."),
        said("gemini", "All tests pass."),
        *ending,
        said("user", "Label them."),
        said("gemini", "Labelled.", model="gemini-2.5-pro"),
        said("user", "Weigh the parcels."),
    ]
    events = events_of("gemini", [each | {"id": str(n)} for n, each in enumerate(messages)])
    assert [each.text for each in events if isinstance(each, Prompt | Prose)] == [
        "Weigh the parcels.",
        "All tests pass.",
        "Label them.",
        "Labelled.",
        "Weigh the parcels.",
    ]
    assert sum(isinstance(each, Turn) for each in events) == 2


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"model": "mai-code-2", "totalNanoAiu": 3 * 10**10}, 0.3),
        ({"model": MINI, "isByok": True, "modelProvider": "openai", "totalNanoAiu": 0}, 0.25),
        ({"model": MINI, "isByok": True, "modelProvider": "ollama"}, None),
        ({"model": "claude-opus-4.8-fast", "modelProvider": "anthropic"}, 10),
    ],
    ids=str,
)
def test_copilot_is_priced_by_its_own_figure_or_by_who_serves_it(usage, cost):
    records = [
        ("session.start", {"sessionId": "one"}),
        ("user.message", {"content": "Weigh the parcels."}),
        ("session.usage_record", {"usage": usage | {"inputTokens": 10**6}}),
        ("assistant.message", {"content": "Done.", "model": usage["model"]}),
    ]
    lines = [{"type": kind, "data": data, "timestamp": stamp(0)} for kind, data in records]
    assert billed("copilot", lines, prices={}).cost == cost


def test_the_provider_of_a_span_decides_its_price():
    def cost(provider):
        given = {
            "gen_ai.operation.name": {"stringValue": "chat"},
            "gen_ai.provider.name": {"stringValue": provider},
            "gen_ai.request.model": {"stringValue": "openai/gpt-oss-120b"},
            "gen_ai.usage.input_tokens": {"intValue": 10**6},
        }
        span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat"}
        span |= dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), str(1_793_610_000 * 10**9))
        span["attributes"] = [{"key": key, "value": value} for key, value in given.items()]
        return billed(
            "otlp", [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}], prices={}
        ).cost

    assert (cost("groq"), cost("cerebras"), cost("vllm")) == (0.15, 0.35, None)
