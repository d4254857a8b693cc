"""Turns the events of one run into responses, each with an id that its copies have too."""

from operator import add

from msgspec import Struct
from msgspec.structs import astuple, replace

from turnwatch.core.account.bill import Bill, bill_of
from turnwatch.core.account.prices import Prices, Tariff, Tokens, declared_price, long_context
from turnwatch.core.account.responses import Holder, Response, Sums
from turnwatch.core.events import LOCAL, Turn, Usage
from turnwatch.core.formats.fields import Recent
from turnwatch.core.run import Run
from turnwatch.core.text import digest, one_line, storable

# A subagent may repeat its root, and a root may tell of its subagents. The nearest made a response.
_ROOT, _SUBAGENT, _SECONDHAND = range(3)


class Provenance(Struct):
    """What decides, beside its records, when and to whom a transcript's responses are billed."""

    written: float = 0.0  # its file's time, which a record with no date takes
    made: float = 0.0  # when its file was made
    opened: float = 0.0  # the time of its first dated record
    incarnation: str = ""  # tells it from another transcript that had the same undated records
    is_posted: bool = False
    has_begun: bool = False  # it has had a response that is not older than itself


class _OpenResponses(Recent[Response]):
    """The responses that may yet get more tokens, or a share of the agent's own figure."""

    LIMIT = 1000


class Meter:
    def __init__(self, provenance: Provenance, prices: Prices) -> None:
        self.bill = Bill()  # of the run as its transcript shows it, with what a fork repeats
        self._provenance = provenance
        self._prices = prices
        self._sums = Sums()
        self._recent = _OpenResponses()
        self._turn = ""  # the id of the latest response that was a turn

    def adopt(self, prices: Prices) -> None:
        self._prices, self.bill = prices, bill_of(self._sums, prices)

    def feed(self, event: Turn | Usage, run: Run) -> list[Response]:
        """Gives the responses that the event has changed, each as it stands now."""
        if isinstance(event, Turn):
            self._turn = self._id(event.response or event.at.record, event, run)
            new = replace(self._find(self._turn, event, run), turns=1)
            return self._enter([new])
        response = self._with_usage(event, run)
        if event.cost and event.cost_covers_earlier:
            earlier = [r for r in self._recent.values() if r.cost is None and r.id != response.id]
            covered = self._enter(shared_out(event.cost, [*earlier, response]))
            self._recent = _OpenResponses(
                (r.id, r) for r in self._recent.values() if r.number >= run.turns
            )
            return covered
        cost = (response.cost or 0) + event.cost if event.cost else response.cost
        return self._enter([replace(response, cost=cost)])

    def _with_usage(self, usage: Usage, run: Run) -> Response:
        model = usage.model or run.model
        is_apart = usage.response or not self._turn
        id = self._id(usage.response, usage, run) if is_apart else self._turn
        if not usage.response and (usage.is_sum or model != run.model):
            id = _part_of(id, model, usage.is_sum)
        known = self._find(id, usage, run)
        tokens = Tokens(*map(add, astuple(known.tokens), _kinds(usage)))
        tariff = Tariff(
            one_line(model),
            one_line(usage.provider or run.provider, 60),
            usage.options or known.tariff.options,
            is_uncounted=not (tokens.total or usage.cost),
        )
        declared = declared_price(self._prices, tariff)
        is_listed = not (declared or usage.cost or usage.is_sum)
        context = long_context(tariff, known.time, tokens.sent) if is_listed else 0
        return replace(
            known, tokens=tokens, tariff=replace(tariff, context=context, declared=declared)
        )

    def _find(self, id: str, event: Turn | Usage, run: Run) -> Response:
        if known := self._recent.get(id):
            return known
        source = self._provenance
        is_secondhand = isinstance(event, Usage) and event.is_secondhand
        is_below = run.subagent and not event.at.lane  # a late span may move it either way
        distance = _SECONDHAND if is_secondhand else _SUBAGENT if is_below else _ROOT
        holder = holder_of(run, is_posted=source.is_posted)
        time = event.at.time or source.written
        source.has_begun |= bool(event.at.lane) or time >= source.opened
        precedence = distance, source.opened, source.made
        holder = replace(holder, precedence=precedence, is_inherited=not source.has_begun)
        return Response(id, time, holder, Tariff(one_line(run.model)), number=run.turns)

    def _id(self, given: str, event: Turn | Usage, run: Run) -> str:
        """An id that starts with LOCAL may mean another response on another machine."""
        source = self._provenance
        if given and not given.startswith(LOCAL):
            return digest(run.format, source.is_posted, given)
        if event.at.time and (run.session or event.at.time % 1):  # whole seconds may recur
            place = run.session, run.agent, event.at.time, run.number, run.turns
            return digest(run.format, source.is_posted, *place, given)
        content = given or (run.id or run.path, run.turns)
        return LOCAL + digest(source.is_posted, source.incarnation, content)

    def _enter(self, responses: list[Response]) -> list[Response]:
        for new in responses:
            old = self._recent.get(new.id)
            self._recent.put(new.id, new)
            if new.holder.precedence[0] == _SECONDHAND:
                return responses
            self._sums.exchange(old, new)
        if len(responses) == 1 and not (old and _costs(old)):  # the usual case, and the quick one
            added = replace(new, turns=new.turns - (old.turns if old else 0))
            self.bill = bill_of([added], self._prices, self.bill)
        else:
            self.bill = bill_of(self._sums, self._prices)
        return responses


def holder_of(run: Run, *, is_posted: bool) -> Holder:
    session = storable(f"{run.path} {run.session}" if is_posted else run.session or run.path)
    parent = "" if is_posted else storable(run.parent or "")
    return Holder(run.id, session, run.format, parent, is_posted)


def shared_out(dollars: float, responses: list[Response]) -> list[Response]:
    """Divides one figure among responses by their tokens. With no tokens, the last one gets it."""
    *earlier, last = responses
    earlier = list(filter(_costs, earlier))
    tokens = sum(each.tokens.total for each in (*earlier, last)) or 1
    shares = [replace(each, cost=dollars * each.tokens.total / tokens) for each in earlier]
    rest = max(0.0, dollars - sum(each.cost or 0 for each in shares))
    return [*shares, replace(last, cost=(last.cost or 0) + rest)]


def _costs(response: Response) -> bool:
    return bool(response.tokens.total or response.cost or response.tariff.is_uncounted)


def _part_of(id: str, *what: object) -> str:
    return LOCAL * id.startswith(LOCAL) + digest(id, *what)


def _kinds(usage: Usage) -> tuple[int, ...]:
    """Gives its tokens in the order of the fields of Tokens."""
    cached = usage.cache_read_tokens, usage.cache_write_tokens
    uncached = max(0, usage.input_tokens - sum(cached))
    return uncached, *cached, usage.output_tokens, usage.cache_write_1h_tokens
