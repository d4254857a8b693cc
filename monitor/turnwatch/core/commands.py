"""Pairs each shell command of a transcript with its real result."""

import hashlib
from collections import Counter

from msgspec import Struct

from turnwatch.core.events import Call, Result
from turnwatch.core.records import CommandRan
from turnwatch.core.shell import command_effects, parse, status_is_own
from turnwatch.core.text import digest

MAX_UNSETTLED = 256


class _Unsettled(Struct):
    key: str
    same_as: str
    run: str
    line: int
    command: str
    answered: bool = False


class CommandPairing:
    """Makes one ledger record for each shell command and the result that it got."""

    def __init__(self, path: str, format: str, generation: int) -> None:
        self._path, self._format, self._generation = path, format, generation
        self._unsettled: dict[tuple[str, str], _Unsettled] = {}
        # Some scaffolds use one call id again and again.
        self._uses: dict[str, Counter[str]] = {}

    @property
    def awaits_result(self) -> bool:
        """Whether a command has started and has no result yet."""
        return not all(command.answered for command in self._unsettled.values())

    def called(self, call: Call, run: str) -> list[CommandRan]:
        if call.command is None:
            return []
        uses = self._uses.setdefault(run, Counter())
        uses[call.id] += 1
        slot = (call.at.agent, call.id)
        displaced = [self._unsettled.pop(slot)] if slot in self._unsettled else []
        key = digest(run, call.id, uses[call.id])
        same_as = call.at.record and digest(call.at.record, call.id)
        self._unsettled[slot] = _Unsettled(key, same_as, run, call.at.line, call.command)
        if len(self._unsettled) > MAX_UNSETTLED:
            displaced.append(self._unsettled.pop(next(iter(self._unsettled))))
        return [self._ran(command, None) for command in displaced if not command.answered]

    def answered(self, result: Result) -> list[CommandRan]:
        slot = (result.at.agent, result.call)
        command = self._unsettled.get(slot)
        if command is None or (command.answered and result.status == "running"):
            return []
        command.answered = True
        if result.status != "running":
            del self._unsettled[slot]
        return [self._ran(command, result)]

    def unanswered(self, run: str) -> list[CommandRan]:
        """Record a run's commands that have no result. One that comes later is still paired."""
        waiting = [c for c in self._unsettled.values() if c.run == run and not c.answered]
        for command in waiting:
            command.answered = True
        return [self._ran(command, None) for command in waiting]

    def forget(self, run: str) -> None:
        self._uses.pop(run, None)

    def _ran(self, command: _Unsettled, result: Result | None) -> CommandRan:
        script = parse(command.command)
        stage = "unanswered" if result is None else "running" if result.status == "running" else ""
        return CommandRan(
            key=digest(command.key, stage),
            same_as=command.same_as and digest(command.same_as, stage),
            run=command.run,
            path=self._path,
            format=self._format,
            generation=self._generation,
            line=result.at.line if result else command.line,
            command=command.command,
            status=result.status if result else "unanswered",
            exit_code=result.exit_code if result else None,
            output_digest=hashlib.sha256(result.output.encode() if result else b"").hexdigest(),
            own_status=status_is_own(script),
            opaque=bool(command_effects(command.command).opaque),
        )
