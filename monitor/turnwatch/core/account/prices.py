"""What a model's tokens cost: by the policy, or else by the genai-prices table."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from turnwatch.core.policy.coverage import is_model, normalise_model
from turnwatch.core.policy.schema import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Prices = Mapping[str, Price]  # a policy's, by a model's name or a pattern
_Tiers = tuple[tuple[int, Price], ...]  # each with the least input that it is for, highest first
_Count = Annotated[int, Meta(ge=0, lt=2**53)]

SLOT_SECONDS = 900  # no price changes within one, and no time zone's day begins within one
_SELF_HOSTED = "ollama ollama_chat vllm hosted_vllm lm_studio lmstudio llamafile llama.cpp".split()
_LOCAL_SERVER = re.compile(r"ollama|vllm|lm.?studio|llama.?(?:cpp|file)|sglang|^(?:oss|mlx)$")
# The table's names for the providers that OpenTelemetry and the agents spell otherwise.
_PROVIDERS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "az.ai.openai": "azure",
    "fireworks-ai": "fireworks",
    "fireworks_ai": "fireworks",
    "togetherai": "together",
    "x_ai": "x-ai",
}
_OPTIONS = {"service_tier=batch": "processing=batch"}  # the table's names, likewise
# The factors for options that the table lacks, each with how the ids of its models begin.
_SURCHARGES = {
    "inference_geo=us": (1.1, ("claude-",)),
    "speed=fast": (6.0, ("claude-opus-4-6", "claude-opus-4-7")),
}

# The table's name for each of a Price's fields.
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


class Tokens(Struct, frozen=True, gc=False):
    input: _Count = 0  # neither read from a cache nor written to one
    cache_read: _Count = 0
    cache_write: _Count = 0
    output: _Count = 0
    cache_write_1h: _Count = 0  # those of the written ones that are kept for an hour

    @property
    def sent(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output


class Tariff(Struct, frozen=True, array_like=True, cache_hash=True):
    """All that the price of a response's tokens depends on, apart from its time."""

    model: str = ""
    provider: str = ""
    options: tuple[str, ...] = ()  # such as "speed=fast"
    context: int = 0  # the input from which a higher price applies, if the request had that much
    declared: Price | None = None  # by the policy under which it was read
    is_uncounted: bool = False  # its tokens went unrecorded


def dollars(tokens: Tokens, price: Price) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    write_1h = write if price.cache_write_1h is None else price.cache_write_1h
    return (
        tokens.input * price.input
        + tokens.output * price.output
        + tokens.cache_read * read
        + (tokens.cache_write - tokens.cache_write_1h) * write
        + tokens.cache_write_1h * write_1h
    ) / 1e6


def served_by(provider: str, model: str) -> str:
    """The model's name, which must show it if the table's price for that name is another host's."""
    provider = provider.lower()
    is_own_host = model and provider in _SELF_HOSTED and not model.startswith(f"{provider}/")
    return f"{provider}/{model}" if is_own_host else model


def declared_price(prices: Prices, tariff: Tariff) -> Price | None:
    """Gives the policy's price for a model. An exact name comes before a pattern."""
    if not prices:
        return None
    name = _fitting_name(tuple(prices), tariff.model)
    return None if name is None else prices[name]


@lru_cache(maxsize=1024)
def _fitting_name(names: tuple[str, ...], model: str) -> str | None:
    return min((name for name in names if is_model(model, name)), key=_is_pattern, default=None)


def _is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def listed_price(tariff: Tariff, time: float) -> tuple[Price | None, str]:
    """Gives the table's price at that time, and an option whose surcharge it lacks, if any."""
    tiers, doubt = _tiers(tariff.model, tariff.provider, tariff.options, int(time // SLOT_SECONDS))
    return next((price for start, price in tiers if tariff.context >= start), None), doubt


def long_context(tariff: Tariff, time: float, sent: int) -> int:
    """Gives the input from which the price for a request of this length applies."""
    tiers, _ = _tiers(tariff.model, tariff.provider, tariff.options, int(time // SLOT_SECONDS))
    return next((start for start, _ in tiers if sent >= start), 0)


@lru_cache(maxsize=65_536)
def _tiers(model: str, provider: str, options: tuple[str, ...], slot: int) -> tuple[_Tiers, str]:
    """Gives the prices for a model, and the first of the options that has no known price."""
    if (found := _listed(model, provider)) is None:
        return (), ""
    listed, loaded = found
    moment = datetime.fromtimestamp(slot * SLOT_SECONDS or loaded, UTC)
    context, factor, doubt = {}, 1.0, ""
    for option in options:
        name, _, value = _OPTIONS.get(option, option).partition("=")
        variants = [each for each in listed.price_variants or () if each.when == {name: value}]
        surcharge, models = _SURCHARGES.get(option, (1, ()))
        if variants:
            context[name] = value
            # The table dates an option from when its price was first noted, and has none earlier.
            noted = min(getattr(each.constraint, "start_date", date.min) for each in variants)
            moment = max(moment, datetime(noted.year, noted.month, noted.day, tzinfo=UTC))
        elif listed.id.startswith(models):
            factor *= surcharge
        else:
            doubt = doubt or option
    prices = listed.get_prices(moment, context)
    rates = {ours: getattr(prices, theirs) for ours, theirs in _RATES.items()}
    if rates["input"] is None or rates["output"] is None:
        return (), ""
    rates = {name: rate for name, rate in rates.items() if rate is not None}
    starts = {tier.start + 1 for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    tiers = (
        (start, Price(**{name: factor * _at(rate, start) for name, rate in rates.items()}))
        for start in sorted({0, *starts}, reverse=True)
    )
    return tuple(tiers), doubt


def _at(rate: Any, context: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if context > tier.start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


@lru_cache(maxsize=1024)
def _listed(model: str, provider: str) -> "tuple[ModelInfo, float] | None":
    """Finds a model in the table. The time is the table's own, for a response that has none."""
    for host, name in _spellings(model, provider.lower()):
        from genai_prices.data_snapshot import get_snapshot  # slow to load, and not always needed

        table = get_snapshot()
        with suppress(LookupError):
            return table.find_provider_model(name, None, host, None)[1], table.timestamp.timestamp()
    return None


def _spellings(model: str, provider: str) -> Iterator[tuple[str | None, str]]:
    """The providers and names under which the table may list a model, most exact first."""
    if not (model := model[:200].strip().lower()):
        return
    gateway, slash, rest = model.partition("/")
    if gateway in _SELF_HOSTED or _LOCAL_SERVER.search(provider):
        return
    if host := _PROVIDERS.get(provider, provider):
        yield host, model
        yield host, model.rpartition("/")[2]
    if slash:
        yield gateway, rest
        yield None, model.rpartition("/")[2]
        yield "openrouter", model
    else:
        yield None, model
        yield "aws", model
    yield None, normalise_model(model)
