"""One transcript: events in, findings out. Live and offline alike, with no I/O and no clock."""

from collections.abc import Callable, Sequence

import msgspec

from monitor.core.audit.auditor import Auditor
from monitor.core.audit.records import Claim
from monitor.core.commands import Commands
from monitor.core.engine import decide, decide_on_claim
from monitor.core.events import (
    Call,
    End,
    Event,
    Origin,
    Probe,
    Prompt,
    Prose,
    Result,
    Session,
    Skipped,
    Turn,
)
from monitor.core.findings import ClaimJudged, Finding, Look, digest
from monitor.core.policy.coverage import choose
from monitor.core.policy.ladder import Ladder
from monitor.core.policy.schema import Policy
from monitor.core.run import Facts, Run

_STRUCTURAL = (Turn, Session, Skipped, Prompt)


class Pipeline:
    """`on_run` meets each run before its first turn, and may give it the ladder that it had."""

    def __init__(
        self,
        path: str,
        format: str,
        policies: Sequence[Policy],
        on_run: Callable[[Run], object],
        *,
        generation: int = 0,
        audit: bool = True,
        chain: bool = True,
    ) -> None:
        self._policies = policies
        self._on_run = on_run
        self._generation = generation
        self._facts = {"": Facts(path=path, format=format)}
        self._runs: dict[str, Run] = {}  # each agent's latest
        self._prompts: dict[str, Origin] = {}  # those that no turn has answered yet
        self._count = 0
        self._auditor = Auditor(choose(policies, path, format, None).audit) if audit else None
        self._commands = Commands() if chain else None

    def feed(self, event: Event, live: bool = True) -> list[Finding]:
        found: list[Finding] = []
        run = self._runs.get(event.at.agent)
        if type(event) in _STRUCTURAL or run is None:
            run = self._place(event, run, found, live)
        if run:
            run.feed(event)
        if self._commands:
            found += self._chain(self._commands, event, run)
        if self._auditor and (claims := self._auditor.feed(event)) and run:
            for index, claim in enumerate(claims):
                key = digest("claim", run.id, run.turn, index, claim.kind, claim.text)
                found.append(ClaimJudged(key, run.id, claim))
                found += decide_on_claim(run, claim) if live else ()
        if run and not run.ended and type(event) in (Result, Probe):
            found += self._look(run, live)
        return found

    def _place(self, event: Event, run: Run | None, found: list[Finding], live: bool) -> Run | None:
        """The run that the event belongs to, which it may begin."""
        match event:
            case Turn() if run and run.unseen and not run.ended:
                # Only now is it sure that the last turn was not the final reply.
                found += self._look(run, live)
            case Turn() | Prose() | Call() if run is None:
                run = self._open(event.at)
                if not isinstance(event, Turn):
                    run.feed(Turn(event.at))
            case Session():
                self._learn(event)
            case Skipped():
                # Nobody can tell whose record it was.
                for each in self._runs.values():
                    each.unreadable_turn = each.turn
                found.append(event)
            case Prompt():
                found += self._close(event.at.agent)
                self._prompts[event.at.agent] = event.at
                return None
        return run

    def judge(self, words: str) -> Sequence[Claim]:
        """The claims in words that are not in the transcript yet."""
        return self._auditor.feed(Prose(Origin(0), words)) if self._auditor else ()

    def abandon(self) -> list[Finding]:
        """No more is expected: the commands that still wait for a result are chained without."""
        if self._commands is None:
            return []
        return [c for run in self._runs.values() for c in self._commands.unanswered(run.id)]

    def adopt(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        for run in self._runs.values():
            run.policy = self._policy_for(run.facts)

    def _look(self, run: Run, live: bool) -> list[Finding]:
        reading = run.look()
        return [Look(run.id, run.looks, reading, run.score), *decide(run, reading, live)]

    @staticmethod
    def _chain(commands: Commands, event: Event, run: Run | None) -> Sequence[Finding]:
        match event:
            case Call() if run:
                return commands.called(event, run.id)
            case Result():
                return commands.answered(event)
            case End() if run:
                return commands.unanswered(run.id)
        return ()

    def _facts_of(self, agent: str) -> Facts:
        if agent not in self._facts:
            self._facts[agent] = msgspec.structs.replace(self._facts[""], agent=agent)
        return self._facts[agent]

    def _learn(self, said: Session) -> None:
        facts = self._facts_of(said.at.agent)
        facts.session = said.id or facts.session
        facts.cwd = said.cwd or facts.cwd
        facts.model = said.model or facts.model
        facts.interactive = facts.interactive if said.interactive is None else said.interactive
        facts.shared = facts.shared if said.shared is None else said.shared

    def _policy_for(self, facts: Facts) -> Policy:
        return choose(self._policies, facts.path, facts.format, facts.interactive)

    def _open(self, at: Origin) -> Run:
        facts = self._facts_of(at.agent)
        self._count += 1
        id = self._identify(facts, self._prompts.pop(at.agent, at))
        run = Run(id, self._count, facts, self._policy_for(facts), Ladder())
        self._runs[at.agent] = run
        self._on_run(run)
        return run

    def _identify(self, facts: Facts, start: Origin) -> str:
        """From content where that is unique, so that a fork or a renamed file repeats no run."""
        if start.record:
            source: tuple[object, ...] = (start.record,)
        elif facts.session and start.time:
            source = (facts.session, start.time, self._count)
        else:
            source = (facts.session, facts.path, self._generation, self._count)
        return digest(facts.format, facts.agent, *source)[:16]

    def _close(self, agent: str) -> list[Finding]:
        """Close an agent's run; with the root's go the subagents that have ended."""
        found: list[Finding] = []
        for name, run in list(self._runs.items()):
            if name == agent or (not agent and run.ended):
                run.closed = True
                run.facts = msgspec.structs.replace(run.facts)
                del self._runs[name]
                if name != agent:
                    del self._facts[name]
                if self._commands:
                    found += self._commands.unanswered(run.id)
                    self._commands.forget(run.id)
        return found
