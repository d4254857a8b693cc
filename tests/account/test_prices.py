"""Our arithmetic against the table's own, and which figure wins."""

import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from msgspec.structs import replace

from turnwatch.core.account.bill import MAX_MODELS, bill_of
from turnwatch.core.account.meter import Meter, Provenance
from turnwatch.core.account.responses import once
from turnwatch.core.events import Origin, Turn, Usage
from turnwatch.core.policy.schema import Price
from turnwatch.core.run import Run

NOW = datetime(2026, 9, 1, 12, tzinfo=UTC)
AT = Origin(1, NOW.timestamp())
USAGE = Usage(AT, 1000, 100, 600, 300, 100)
SONNET = "claude-sonnet-4-5"
SONNET_COST = (100 * 3 + 600 * 0.3 + 200 * 3.75 + 100 * 6 + 100 * 15) / 1e6


def bill(model, *usages, prices=None):
    """Each usage that has input is a turn's first."""
    meter, responses = Meter(Provenance(), prices or {}), []
    run = Run(id="run", number=1, path="run.jsonl", format="turnwatch", model=model)
    for usage in usages:
        if usage.input_tokens:
            run = replace(run, turns=run.turns + 1)
            responses += meter.feed(Turn(usage.at), run)
        responses += meter.feed(usage, run)
    whole = bill_of(once(responses), {})
    assert whole.known == pytest.approx(meter.bill.known)
    return whole


def cost(model, *usages, prices=None):
    return bill(model, *usages, prices=prices).cost


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google", "deepseek"])
def test_every_model_costs_what_the_table_says_in_every_tier(provider):
    (listed,) = (each.models for each in providers if each.id == provider)
    compared = 0
    for model in listed:
        for size in (1000, 128_000, 128_001, 200_000, 200_001, 272_000, 272_001, 900_000):
            if (ours := cost(f"{provider}/{model.id}", replace(USAGE, input_tokens=size))) is None:
                continue
            usage = genai_prices.Usage(
                input_tokens=size,
                output_tokens=100,
                cache_read_tokens=600,
                cache_write_tokens=300,
                cache_write_1h_tokens=100,
            )
            try:
                theirs = genai_prices.calc_price(
                    usage, model.id, provider_id=provider, genai_request_timestamp=NOW
                )
            except LookupError:  # an id that is no name of the model's
                continue
            assert ours == pytest.approx(float(theirs.total_price), abs=1e-6), (model.id, size)
            compared += 1
    assert compared > 4 * len(listed)


@pytest.mark.parametrize(
    "name",
    [
        SONNET,
        "claude-sonnet-4-5-20250929",
        "claude-sonnet-4-5@20250929",
        "claude-sonnet-4-5[1m]",
        "claude-sonnet-4.5",
        " Claude-Sonnet-4-5 ",
        "anthropic/claude-sonnet-4-5-20250929",
        "litellm_proxy/anthropic/claude-sonnet-4-5",
        "openrouter/anthropic/claude-sonnet-4.5",
        "vertex_ai/claude-sonnet-4-5",
        "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ],
)
def test_a_model_is_found_however_it_is_spelt(name):
    usage = replace(USAGE, cache_write_1h_tokens=0)
    assert cost(name, usage) == pytest.approx(SONNET_COST - 100 * 2.25 / 1e6)


@pytest.mark.parametrize(
    "name",
    ["", "scripted", "claude-test", "a/b/c", "/", "x" * 9999, "\0", "ollama/gpt-oss-120b"],
    ids=lambda name: repr(name[:20]),
)
def test_an_unknown_price_is_unknown(name):
    assert cost(name, USAGE) is None
    assert cost(name, replace(USAGE, cost=0.0)) is None


def test_one_unknown_model_makes_the_whole_unknown_and_no_tokens_are_not_free():
    assert cost(SONNET, USAGE, replace(USAGE, model="scripted"), USAGE) is None
    assert cost(SONNET) is None


def test_a_sum_of_short_requests_is_not_priced_as_a_long_one():
    assert cost("gemini-2.5-pro", Usage(AT, 1_000_000, 0)) == 2.5
    assert cost("gemini-2.5-pro", Usage(AT, 1_000_000, 0, is_sum=True)) == 1.25


def test_output_that_is_told_later_has_the_price_of_its_request():
    parts = Usage(AT, 300_000, 1), Usage(AT, 0, 9999)
    assert cost("gemini-2.5-pro", *parts) == cost("gemini-2.5-pro", Usage(AT, 300_000, 10_000))


def test_a_time_at_the_end_of_the_calendar_has_a_price():
    assert cost(SONNET, replace(USAGE, at=Origin(1, 253_402_300_799))) == pytest.approx(SONNET_COST)


def test_the_agents_figure_replaces_our_estimate_and_the_policy_beats_both():
    own = replace(USAGE, cost=2.0, cost_covers_earlier=True)
    assert cost("scripted", USAGE, own) == 2
    assert cost(SONNET, USAGE, own, USAGE) == pytest.approx(2 + SONNET_COST)
    prices = {SONNET: Price(input=1000, output=0)}
    assert cost(f"{SONNET}-20250929", USAGE, own, Usage(AT, 0, 0, cost=5.0), prices=prices) == 2


def test_the_figure_for_one_response_says_nothing_of_the_others():
    own = replace(USAGE, cost=2.0)
    assert cost(SONNET, USAGE, own) == pytest.approx(SONNET_COST + 2)
    assert cost("scripted", USAGE, own) is None


def test_an_exact_name_in_the_policy_beats_a_pattern():
    prices = {"claude-*": Price(input=1000, output=0), SONNET: Price(input=0, output=0)}
    assert cost(SONNET, USAGE, prices=prices) == 0
    assert cost("claude-other", USAGE, prices=prices) == 1


def test_a_bill_stays_small_however_many_models_are_named():
    many = bill("", *(replace(USAGE, model=f"scripted-{n}") for n in range(100)))
    assert len(many.usage) == len(many.unpriced) == MAX_MODELS + 1
    assert sum(tokens.output for tokens in many.usage.values()) == 100 * USAGE.output_tokens


@pytest.mark.parametrize(
    ("model", "option", "factor"),
    [
        ("gpt-5.5", "service_tier=priority", 2.5),
        ("gpt-5.5", "service_tier=flex", 0.5),
        ("gpt-5.4", "service_tier=fast", 2),
        ("claude-opus-4-6", "speed=fast", 6),
        ("claude-opus-4-8", "speed=fast", 2),
        (SONNET, "service_tier=batch", 0.5),
        (SONNET, "inference_geo=us", 1.1),
    ],
)
def test_an_option_has_its_price_even_before_the_table_noted_it(model, option, factor):
    usage = Usage(AT, 100_000, 1000, 60_000)
    changed = replace(usage, options=(option,))
    assert cost(model, changed) == pytest.approx(factor * cost(model, usage))


def test_an_option_without_a_price_makes_a_lower_bound():
    unsure = bill(SONNET, replace(USAGE, options=("speed=fast",)))
    assert unsure.known == pytest.approx(SONNET_COST)
    assert unsure.unpriced == (f"{SONNET} with speed=fast",)


@pytest.mark.parametrize("provider", ["openai", "github-copilot", "our-proxy", "gcp.vertex_ai"])
def test_a_provider_that_does_not_list_a_model_has_its_makers_price(provider):
    usage = Usage(AT, 100_000, 0, provider=provider)
    assert cost("claude-opus-4-1", usage) == 1.5


SPY = """
import atexit, sys
seen = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and seen.append(event))
atexit.register(lambda: print("genai_prices" in sys.modules, seen))
from turnwatch.cli import main
main()
"""


@pytest.mark.parametrize(
    ("command", "own", "loaded"),
    [("audit", 0, False), ("scope", 0, False), ("replay", 1, False), ("replay", 0, True)],
)
def test_the_table_is_loaded_only_when_needed_and_never_fetched(tmp_path, command, own, loaded):
    path = tmp_path / "run.jsonl"
    path.write_text(
        f'{{"turnwatch": 1, "model": "{SONNET}"}}\n'
        f'{{"type": "turn", "text": "Hi.", "usage": {{"input_tokens": 9, "cost": {own}}}}}\n'
    )
    said = subprocess.check_output([sys.executable, "-c", SPY, command, "--json", path], text=True)
    assert said.splitlines()[-1] == f"{loaded} []"
