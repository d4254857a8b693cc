"""One run's events in, its signals out."""

from collections import deque

from monitor.events import Call, Event, Probe, Prose, Result, Turn, Usage
from monitor.signals.completion import says_done
from monitor.signals.probes import Probes
from monitor.signals.reading import Reading, Windows
from monitor.signals.tools import NameWindow
from monitor.text import one_line


class Tracker:
    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._turn = self._tokens = self._streak = self._longest = 0
        self._tools = NameWindow(max(windows.entropy_window, windows.bigram_window))
        self._done: deque[bool] = deque(maxlen=windows.completion_window)
        self._first_done: int | None = None
        self._probes = Probes(windows.turn_budget)
        self._has_patch = False
        self._calls: dict[str, Call] = {}
        self._pairs: deque[tuple[str, int]] = deque(maxlen=30)

    def feed(self, event: Event) -> None:
        if isinstance(event, Turn) or (not self._turn and isinstance(event, Call | Prose | Probe)):
            self._turn += 1
            self._tools.begin_turn()
            self._streak *= bool(self._done and self._done[-1])
            self._done.append(False)
            self._calls.clear()
        match event:
            case Prose() if not self._done[-1] and says_done(event.text):
                self._done[-1] = True
                self._streak += 1
                self._longest = max(self._longest, self._streak)
                self._first_done = self._first_done or self._turn
            case Call():
                self._tools.add(event.tool)
                self._calls[event.id] = event
            case Result() if call := self._calls.pop(event.call, None):
                self._has_patch |= call.kind == "edit" and event.status != "failed"
                text = one_line(call.command or f"{call.tool} {dict(call.input)}")
                self._pairs.append((text, hash(event.output)))
            case Usage():
                self._tokens += event.input_tokens + event.output_tokens
            case Probe():
                self._probes.add(event, self._turn)

    def reading(self) -> Reading:
        windows, turn = self._windows, self._turn
        tools = self._tools.spread(windows.entropy_window)
        return Reading(
            turn=turn,
            tokens=self._tokens,
            tool_entropy=tools.entropy,
            diversity=tools.diversity,
            top_share=tools.top_share,
            bigram_repeats=self._tools.bigram_repeats(windows.bigram_window),
            completion_rate=sum(self._done) / windows.completion_window,
            completion_streak=self._longest,
            turns_since_completion=self._first_done and turn - self._first_done,
            has_patch=self._has_patch,
            budget_used=windows.turn_budget and turn / windows.turn_budget,
            probe=self._probes.latest,
            probe_range=self._probes.mean_range(turn),
            residual_change=self._probes.late_residual_change(),
            repeated_results=len(self._pairs) - len(set(self._pairs)),
        )

    def repeating(self) -> str:
        """What the agent is repeating, in plain words, or nothing."""
        pair = max(self._pairs, key=self._pairs.count, default=None)
        if pair is None or (count := self._pairs.count(pair)) < 3:
            return ""
        return f"`{pair[0]}` gave the same result {count} times"
