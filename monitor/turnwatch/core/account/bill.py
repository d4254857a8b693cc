"""The price of some responses. An unknown price is never 0: it makes the total a lower bound."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import add
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from turnwatch.core.account.prices import Prices, Tokens, declared_price, dollars, listed_price
from turnwatch.core.account.responses import Response

MAX_MODELS = 20  # the agent writes the names
OTHER_MODELS = "(others)"
UNCOUNTED = "turns without tokens"  # it stands among the models without a price

K = TypeVar("K", bound=Hashable)


class Bill(Struct, frozen=True, omit_defaults=True):
    usage: dict[str, Tokens] = {}  # by model; "" is an unrecorded one
    settled: float = 0.0  # dollars, by the agent's own figures
    estimated: float = 0.0  # by prices, for the tokens that those figures do not cover
    unpriced: tuple[str, ...] = ()  # the models of such tokens whose price is not fully known
    turns: int = 0

    @property
    def known(self) -> float:
        """The dollars that have a price: all of them, or a lower bound."""
        return round(self.settled + self.estimated, 9)

    @property
    def cost(self) -> float | None:
        is_whole = (self.usage or self.settled) and not self.unpriced
        return round(self.known, 6) if is_whole else None

    @property
    def tokens(self) -> int:
        return sum(each.total for each in self.usage.values())


def bill_of(responses: Iterable[Response], prices: Prices, start: Bill | None = None) -> Bill:
    """Prices each response by the first of these that has a figure.

    They are `prices`, the policy under which it was read, the agent itself, and the price table.
    """
    start = start or Bill()
    usage, unpriced = dict(start.usage), dict.fromkeys(start.unpriced)
    settled, estimated, turns = start.settled, start.estimated, start.turns
    for each in responses:
        tariff, tokens = each.tariff, each.tokens
        turns += each.turns
        name = tariff.model if tariff.model in usage or len(usage) < MAX_MODELS else OTHER_MODELS
        if has_tokens := tokens.total > 0:
            known = usage.get(name)
            usage[name] = Tokens(*map(add, astuple(known), astuple(tokens))) if known else tokens
        declared = declared_price(prices, tariff) or tariff.declared
        if each.cost is not None and not declared:
            settled += each.cost
        elif tariff.is_uncounted:
            unpriced[UNCOUNTED] = None
        elif has_tokens:
            price, doubt = (declared, "") if declared else listed_price(tariff, each.time)
            estimated += dollars(tokens, price) if price else 0
            if doubt or not price:
                unpriced[f"{name} with {doubt}" if doubt else name] = None
    return Bill(usage, settled, estimated, tuple(unpriced), turns)


def bills_by(
    key: Callable[[Response], K], responses: Iterable[Response], prices: Prices
) -> dict[K, Bill]:
    groups: defaultdict[K, list[Response]] = defaultdict(list)
    for each in responses:
        groups[key(each)].append(each)
    return {name: bill_of(group, prices) for name, group in groups.items()}


def in_dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${max(amount, 0.0001):.4f}"


def at_least(known: float | None, *, is_whole: bool) -> str:
    """Words an amount so that it says if something is left out."""
    if is_whole:
        return in_dollars(known)
    return f"at least {in_dollars(known)}" if known else in_dollars(None)
