"""Adds up and compares tokens and dollars, and reads them under each API's names."""

from msgspec import Struct

from turnwatch.core.events import Origin, Usage
from turnwatch.core.formats.fields import amount, count, counts
from turnwatch.core.text import one_line

_NEUTRAL = ("standard", "default", "auto", "global", "not_available")


class Spent(Struct, frozen=True, gc=False):
    """Holds tokens and dollars. The fields mean the same as those of Usage."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    cost: float = 0.0  # It is also 0 if the agent gives no cost.

    @classmethod
    def of(cls, usage: Usage) -> "Spent":
        cached = usage.cache_read_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens
        return cls(usage.input_tokens, usage.output_tokens, *cached)

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.cache_write_1h + other.cache_write_1h,
            self.cost + other.cost,
        )

    def beyond(self, counted: "Spent") -> "Spent":
        """Return what this total adds to what has been counted."""
        if self == counted:
            return NOTHING
        return Spent(
            max(0, self.input - counted.input),
            max(0, self.output - counted.output),
            max(0, self.cache_read - counted.cache_read),
            max(0, self.cache_write - counted.cache_write),
            max(0, self.cache_write_1h - counted.cache_write_1h),
            max(0.0, round(self.cost - counted.cost, 12)),
        )

    def told(
        self,
        at: Origin,
        model: str = "",
        is_sum: bool = False,
        *,
        of_total: bool = False,
        options: tuple[str, ...] = (),
    ) -> tuple[Usage, ...]:
        """Return a Usage event if anything was spent. `of_total` marks a running total's growth."""
        if not (self.input or self.output or self.cost):
            return ()
        tokens = self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h
        cost, covers_earlier = self.cost or None, of_total and bool(self.cost)
        return (Usage(at, *tokens, model, is_sum, cost, covers_earlier, options=options),)


NOTHING = Spent()


def option(name: str, value: object) -> tuple[str, ...]:
    """Return a setting in the form of `Usage.options`, unless it leaves the price as it is."""
    return (one_line(f"{name}={value}", 60),) if value and value not in _NEUTRAL else ()


def by_anthropic(usage: object) -> Spent:
    """Read Anthropic's usage, whose `input_tokens` leaves out cache reads and writes."""
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    for_an_hour = count(counts(usage).get("cache_creation"), "ephemeral_1h_input_tokens")
    sent = count(usage, "input_tokens") + read + written
    return Spent(sent, count(usage, "output_tokens"), read, written, for_an_hour)


def by_codex(usage: object) -> Spent:
    keys = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
    return Spent(*(count(usage, key) for key in keys))


def by_any_api(given: object) -> Spent:
    """Read Anthropic's usage, either of OpenAI's, or the mixture that a gateway writes."""
    usage, theirs = counts(given), by_anthropic(given)
    details = counts(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    read = (
        theirs.cache_read
        or count(details, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
    )
    written = theirs.cache_write or count(details, "cache_write_tokens", "cache_creation_tokens")
    for_an_hour = theirs.cache_write_1h or count(
        details.get("cache_creation_token_details"), "ephemeral_1h_input_tokens"
    )
    sent = with_writes(count(usage, "prompt_tokens") or theirs.input, read, written)
    # With the user's own key, OpenRouter's figure is only its fee.
    cost = 0.0 if usage.get("is_byok") else amount(usage, "cost")
    output = count(usage, "completion_tokens") or theirs.output
    return Spent(sent, output, read, written, for_an_hour, cost)


def with_writes(prompt: int, read: int, written: int) -> int:
    """Add cache writes to a prompt's tokens if they were left out, as by older LiteLLM."""
    return prompt + written if read <= prompt < read + written else prompt
