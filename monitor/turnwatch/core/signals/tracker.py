"""One run's events in, its signals out. What a host with access to the model measured: the inputs of the paper's v1, v4 and v6."""

from array import array
from math import isfinite

from turnwatch.core.events import Call, End, Event, Probe, Prose, Result, Session, Turn, Usage
from turnwatch.core.signals.actions import Action, action_of
from turnwatch.core.signals.completion import Completion
from turnwatch.core.signals.entropy import MAX_CALLS_A_TURN, NameWindow
from turnwatch.core.signals.novelty import excerpt, mask
from turnwatch.core.signals.progress import COMPARED_ACTIONS, Progress
from turnwatch.core.signals.reading import Reading, Windows
from turnwatch.core.signals.staleness import Staleness

MIN_LAST_TURN = 5  # the paper leaves v4 undefined on shorter windows
MAX_RESIDUALS = 4096


def range_window(turns: int) -> range:
    """The zero-based turns that v4 averages over, in a run of this length."""
    last = min(int(0.7 * turns), turns - 1)
    return range(last // 2, last + 1) if last >= MIN_LAST_TURN else range(0)


class Probes:
    def __init__(self, turn_budget: int | None) -> None:
        self.latest: float | None = None
        self._window = range_window(turn_budget or 0)
        self._ranges: dict[int, float] = {}
        self._residuals = array("d")
        self._residual_turn = 0

    def add(self, probe: Probe, turn: int) -> None:
        """A second probe in one turn replaces the first."""
        if probe.score is not None and isfinite(probe.score):
            self.latest = probe.score
        layers = [layer for layer in probe.layers if isfinite(layer)]
        if len(layers) > 1 and turn - 1 in self._window:
            self._ranges[turn - 1] = max(layers) - min(layers)
        if probe.residual_change is not None and isfinite(probe.residual_change):
            if turn == self._residual_turn:
                self._residuals.pop()
            self._residual_turn = turn
            self._residuals.append(probe.residual_change)
            del self._residuals[:-MAX_RESIDUALS]

    def mean_range(self, turn: int) -> float | None:
        """None until the window's last turn has been probed, or has passed."""
        if not self._ranges or (turn <= self._window.stop and self._window[-1] not in self._ranges):
            return None
        return sum(self._ranges.values()) / len(self._ranges)

    def late_residual_change(self) -> float | None:
        late = self._residuals[len(self._residuals) // 2 :]
        return sum(late) / len(late) if late else None


class Tracker:
    """Uses only the past, and holds a bounded amount of it."""

    def __init__(self, windows: Windows, staleness: Staleness) -> None:
        self._staleness = staleness
        self._windows = windows
        self._turn = 0
        self._tokens = 0
        self._tools = NameWindow(windows.entropy_window)
        self._bigrams = NameWindow(windows.bigram_window)
        self._actions = NameWindow(windows.entropy_window)
        self._completion = Completion(windows.completion_window)
        self._probes = Probes(windows.turn_budget)
        self._progress = Progress(windows)
        self._pending: dict[str, Action] = {}
        self._called = True  # in this turn
        self._has_replied = False
        self._is_blind = False  # content is left out, so a turn may have made calls unseen

    def feed(self, event: Event) -> None:
        if not self._turn and isinstance(event, Call | Prose | Probe):
            self._begin_turn()
        match event:
            case Turn():
                self._begin_turn()
            case Call():
                self._add_call(event)
            case Session(missing=str()):
                self._is_blind = True
            case Result() if self._says_nothing(event):
                self._pending.pop(event.call, None)
            case Result():
                self._progress.waits.note_job(event)
                action, text = self._pending.pop(event.call, None), excerpt(event.output)
                if action is None or action.kind not in ("read", "edit"):
                    text = mask(text)
                if action:
                    self._progress.add(action, event, text)
                self._staleness.answered(event, text)
            case End():
                self._has_replied = True
            case Prose():
                self._completion.add(event.text)
            case Usage(is_secondhand=False):
                self._tokens += event.input_tokens + event.output_tokens
            case Probe():
                self._probes.add(event, self._turn)

    def reading(self, cost: float | None = None) -> Reading:
        turn, budget, progress = self._turn, self._windows.turn_budget, self._progress
        tools, totals = self._tools, progress.totals()
        cycle_length, cycle_rounds = progress.repeats.cycle()
        return Reading(
            turn=turn,
            tokens=self._tokens,
            cost=cost,
            tool_entropy=tools.entropy(),
            diversity=tools.diversity(),
            top_share=tools.top_share(),
            bigram_repeats=self._bigrams.bigram_repeats(),
            completion_rate=self._completion.rate,
            completion_streak=self._completion.longest_streak,
            turns_since_completion=self._completion.turns_since_first,
            done_since_change=self._completion.latest > turn - progress.turns_since_change,
            has_patch=progress.files.has_patch,
            budget_used=turn / budget if budget else None,
            probe=self._probes.latest,
            probe_range=self._probes.mean_range(turn),
            residual_change=self._probes.late_residual_change(),
            action_entropy=self._actions.entropy(),
            turns_since_change=progress.turns_since_change,
            cycle_length=cycle_length,
            cycle_rounds=cycle_rounds,
            waiting=progress.waits.waiting,
            empty_polls=progress.waits.empty_polls,
            stale_turns=self._staleness.stale_turns,
            stale_polls=self._staleness.overdue_polls,
            working_turns=totals.working_turns,
            idle_turns=totals.idle_turns,
            looping_turns=totals.looping_turns,
            monotony=totals.same_actions / COMPARED_ACTIONS,
            repeated_calls=totals.repeated_calls,
            repeated_results=totals.repeated_results,
            repeated_failures=totals.repeated_failures,
            new_lines=totals.new_lines,
            novelty=totals.new_lines / totals.lines if totals.lines else None,
        )

    def repeating(self) -> str:
        """What the agent is repeating, in plain words, or nothing."""
        return self._progress.repeats.describe()

    def _begin_turn(self) -> None:
        if not (self._called or self._is_blind):
            self._progress.only_talked()
            if not self._has_replied:  # else something has woken it
                self._staleness.only_talked()
        self._called = self._has_replied = False
        self._staleness.begin_turn()
        self._turn += 1
        for part in (self._tools, self._bigrams, self._actions, self._completion, self._progress):
            part.begin_turn()

    def _says_nothing(self, result: Result) -> bool:
        """Blanks are all alike, which is no sign of repetition. An edit speaks for itself."""
        if action := self._pending.get(result.call):
            return result.hidden and action.kind != "edit"
        return result.hidden or self._is_blind

    def _add_call(self, call: Call) -> None:
        self._called = True
        self._tools.add(call.tool)
        self._bigrams.add(call.tool)
        if call.hidden:
            self._is_blind = True
            return
        action = self._pending[call.id] = action_of(call)
        if len(self._pending) > MAX_CALLS_A_TURN:
            del self._pending[next(iter(self._pending))]
        self._staleness.called(call)
        self._actions.add(action.name)
