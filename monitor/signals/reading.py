"""The signals of one run at one moment, and the windows that they are measured over."""

from typing import Annotated

from msgspec import Meta, Struct

Turns = Annotated[int, Meta(ge=1, le=1000)]


class Windows(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's [signals] table."""

    entropy_window: Turns = 10
    completion_window: Turns = 5
    bigram_window: Turns = 20
    turn_budget: Annotated[int, Meta(ge=1)] | None = None


class Reading(Struct, frozen=True, kw_only=True, gc=False):
    """Numbers only, so that it can be stored and exported without any transcript text."""

    turn: int
    tokens: int = 0  # so far in this run

    tool_entropy: float | None = None  # bits; None while the window holds no call
    diversity: float = 0.0  # distinct tools ÷ turns
    top_share: float = 0.0
    bigram_repeats: float = 0.0

    completion_rate: float = 0.0
    completion_streak: int = 0  # the longest so far
    turns_since_completion: int | None = None  # since it was first said
    has_patch: bool = False
    budget_used: float | None = None  # None without a turn budget

    probe: float | None = None  # the latest
    probe_range: float | None = None  # mean disagreement of the layers, once its window is full
    residual_change: float | None = None  # mean over the later half

    action_entropy: float | None = None  # as tool_entropy, over programs run and editors' verbs
    repeated_results: int = 0  # recent calls that gave what the same call had given before
