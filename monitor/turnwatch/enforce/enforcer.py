"""Carries out the steps of a stop that the lifecycle asks for, and tells it each result."""

import os
from collections.abc import Awaitable, Callable, Sequence

import anyio
import structlog

from turnwatch.clock import Clock
from turnwatch.core.fleet import Pool
from turnwatch.core.lifecycle.effects import AskGrant, Examine, Signal, Sweep, Work
from turnwatch.core.lifecycle.inputs import GrantAnswered, Signalled
from turnwatch.core.lifecycle.state import State, Tie
from turnwatch.enforce.examiner import Examiner
from turnwatch.enforce.sweeper import Sweeper
from turnwatch.enforce.targets import Named
from turnwatch.processes.stop import stop_tree, thaw
from turnwatch.processes.strays import Strays
from turnwatch.processes.system import Process, status
from turnwatch.runs.recorder import Recorder
from turnwatch.runs.registry import Registry
from turnwatch.store.journal import Journal
from turnwatch.store.stops import Identity
from turnwatch.store.store import Store

log = structlog.get_logger()

# It returns why the collector refuses a stop, or None if the stop is granted.
AskFleet = Callable[[State, Pool], Awaitable[str | None]]


class _WithdrawnError(Exception):
    """The last check before signalling found a reason not to stop the run."""


class Enforcer:
    def __init__(
        self,
        registry: Registry,
        examiner: Examiner,
        journal: Journal,
        recorder: Recorder,
        named: Named | None,
        fleet: AskFleet | None,
        clock: Clock,
    ) -> None:
        self._fleet = fleet
        self._clock = clock
        self._registry = registry
        self._examiner = examiner
        self._journal = journal
        self._recorder = recorder
        self._named = named
        with Process.hold(os.getpid()) as us:
            self._us = (us.pid, us.started)
        self._sweeper = Sweeper(registry, examiner, named, self._record_freeze)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            async for run, work in self._registry.work:
                tasks.start_soon(self._do, run, work)

    async def _do(self, run: str, work: Work) -> None:
        match work:
            case Examine():
                self._registry.apply(run, await self._examiner.examine(run))
            case AskGrant():
                await self._ask_grant(run)
            case Signal():
                # Once begun it is finished, even if the agent's death is what ends the sidecar.
                with anyio.CancelScope(shield=True):
                    try:
                        await self._signal(run, work.process)
                    except Exception as error:  # An attempt that got no answer would never end.
                        self._registry.apply(run, Signalled(pid=0, gone=False, error=str(error)))
            case Sweep():
                await self._sweep(run)

    async def _sweep(self, run: str) -> None:
        if (swept := await self._sweeper.sweep(run)) is None:
            return
        if swept.result != "withheld":
            self._journal.write(lambda store: store.freezes.clear(run, self._us))
        self._recorder.record(swept)

    async def _record_freeze(self, run: str, processes: Sequence[Identity]) -> None:
        self._journal.write(lambda store: store.freezes.add(run, self._us, processes))
        await self._journal.commit()

    async def _ask_grant(self, run: str) -> None:
        state = self._registry.states[run]
        pool: Pool = "tasks" if state.hook.kind == "task" else "processes"
        if self._fleet:
            why = await self._fleet(state, pool)
            self._registry.apply(run, GrantAnswered(why is None, why))
            return
        cap = state.terms.tier3.kills_per_hour
        self._journal.write(
            lambda store: store.grants.take(
                run, state.episode.number, pool, cap, self._clock.now()
            ),
            then=lambda granted: self._registry.apply(run, GrantAnswered(granted)),
        )

    async def _signal(self, run: str, tie: Tie | None) -> None:
        registry, named = self._registry, self._named
        given = await anyio.to_thread.run_sync(named.process) if named else None
        target = tie or given
        if not isinstance(target, Tie | Process):
            raise ProcessLookupError(target)
        try:
            process = Process.hold(target.pid, target.started)
        except ProcessLookupError:
            if tie is None:
                raise
            registry.apply(run, await self._examiner.ended(run, tie))
            return
        withdrawn = False

        async def record(processes: Sequence[Identity]) -> None:
            nonlocal withdrawn
            await self._record_freeze(run, processes)
            if registry.states[run].attempt.stage == "preparing":
                registry.apply(run, await self._examiner.examine(run))
                if withdrawn := registry.states[run].attempt.stage != "signalling":
                    raise _WithdrawnError

        is_named = isinstance(given, Process) and given.pid == process.pid
        with process:
            adopted = named.orphans if named and is_named else tuple
            facts = registry.states[run].run
            strays = Strays.of(process, facts.parent or facts.session, facts.cwd)
            result = await stop_tree(process, record=record, adopted=adopted, strays=strays)
        self._journal.write(lambda store: store.freezes.clear(run, self._us))
        if not withdrawn:
            registry.apply(run, result)


def thaw_leftovers(store: Store) -> None:
    """Wake the processes that a sidecar froze before it died."""
    for (run, sidecar), frozen in store.freezes.pending().items():
        found = status(sidecar[0])
        if found is None or found.started != sidecar[1]:
            log.warning("thawed what an earlier sidecar froze", run=run, processes=thaw(frozen))
            store.freezes.clear(run, sidecar)
