"""Stands in for the responses of a run of which only the totals were stored."""

from msgspec.structs import replace

from turnwatch.core.account.bill import UNCOUNTED
from turnwatch.core.account.meter import holder_of, shared_out
from turnwatch.core.account.prices import Tariff, Tokens
from turnwatch.core.account.responses import Response
from turnwatch.core.events import LOCAL
from turnwatch.core.lifecycle.state import State
from turnwatch.core.text import digest


def summaries(state: State) -> list[Response]:
    """Gives one response for each model that the run used, and one for its turns."""
    run, bill = state.run, state.run.bill
    holder = replace(holder_of(run, is_posted=state.is_posted), is_summary=True)
    scope = "" if run.session and run.started and not state.is_posted else LOCAL

    def summary(name: object, tariff: Tariff, tokens: Tokens) -> Response:
        return Response(
            scope + digest(run.id, name), state.activity.updated, holder, tariff, tokens
        )

    models = {model: summary([model], Tariff(model), used) for model, used in bill.usage.items()}
    unpriced = [each for model, each in models.items() if model in bill.unpriced]
    priced = [each for model, each in models.items() if model not in bill.unpriced]
    if bill.known or priced:
        priced = shared_out(bill.known, priced or [summary("dollars", Tariff(), Tokens())])
    # The first release stored tokens, but not their kinds or models.
    unsorted = Tokens(max(0, run.tokens - bill.tokens))
    tariff = Tariff(is_uncounted=bool(unsorted.total) or UNCOUNTED in bill.unpriced)
    turns = [replace(summary("turns", tariff, unsorted), turns=bill.turns)] if bill.turns else []
    return [*unpriced, *priced, *turns]
