"""Joins the responses of many files and of a state folder, so that each is billed once."""

import os
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.account.meter import Provenance
from turnwatch.core.account.prices import SLOT_SECONDS
from turnwatch.core.account.responses import Holder, Response, Sums, merged, without_superseded
from turnwatch.core.events import LOCAL
from turnwatch.core.pipeline import id_in_copy
from turnwatch.core.quantities import Window
from turnwatch.core.run import Run
from turnwatch.transcripts.subagents import SubagentFiles

OwnIds = Mapping[str, str]  # for each run's id in one file, its id among the runs of all files

_unpack = msgspec.msgpack.Decoder(list[Response]).decode


class FileAccount(Struct, frozen=True, array_like=True):
    """The responses of one file, with their ids and sums, which can be used without unpacking."""

    path: str  # absolute
    precedence: tuple[float, float]  # of several files with one run, the lowest began it
    runs: list[str]
    sessions: list[tuple[str, str]]  # the format and the id of each that it names
    ids: list[str]
    sums: list[Response]
    content: list[Response] | bytes  # the responses, perhaps packed

    @classmethod
    def of(
        cls, path: str, source: Provenance, runs: Sequence[Run], responses: list[Response]
    ) -> "FileAccount":
        return cls(
            path,
            (source.opened, source.made),
            [run.id for run in runs],
            list(dict.fromkeys((run.format, run.session) for run in runs if run.session)),
            [each.id for each in responses],
            list(Sums(responses)),
            responses,
        )

    def responses(self) -> list[Response]:
        return _unpack(self.content) if isinstance(self.content, bytes) else self.content

    def packed(self) -> "FileAccount":
        return replace(self, content=msgspec.msgpack.encode(self.content))


class Joined(Struct, frozen=True):
    responses: list[Response]  # or their sums, where no sum crosses an end of the window
    originals: dict[str, list[str]]  # for a run, the others that hold responses which it repeats


def own_ids(files: Sequence[FileAccount], recorded: Container[str] = ()) -> list[OwnIds]:
    """Tells apart the runs to which several files give one id, as a sidecar does.

    The first file keeps the id, unless a sidecar has `recorded` its run as a fork.
    """
    ids: list[dict[str, str]] = [{} for _ in files]
    taken: set[str] = set()
    for index in _earliest_first(files):
        file = files[index]
        for id in file.runs:
            is_fork = id in taken or (id in recorded and id_in_copy(id, file.path) in recorded)
            ids[index][id] = id_in_copy(id, file.path) if is_fork else id
        taken.update(ids[index].values())
    return list(ids)


def join(
    files: Sequence[FileAccount],
    ids: Sequence[OwnIds],
    stored: Collection[Response] = (),
    window: Window = Window(),  # noqa: B008 (it is immutable)
    *,
    itemised: bool = False,
) -> Joined:
    """Joins the responses of files with those that a sidecar `stored`.

    A file that shares no response with another is counted by its sums, unless `itemised`.
    """
    replayed = {id for own in ids for id in own.values()}
    replayed |= {_owner(each.holder) for file in files for each in file.sums if not each.holder.run}
    single = [each for each in stored if _owner(each.holder) not in replayed or _merges(each)]
    shared = _repeated([[each.id for each in single], *(file.ids for file in files)])
    sums: list[Response] = []
    for index in reversed(_earliest_first(files)):  # of equals, the last to be merged holds it
        file = files[index]
        if itemised or not shared.isdisjoint(file.ids) or _is_cut(file.sums, window):
            single += _renamed(file.responses(), ids[index])
        else:
            sums += _renamed(file.sums, ids[index])
    by_id: dict[str, Response] = {}
    for each in single:
        by_id[each.id] = merged(by_id.get(each.id), each)
    originals: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for each in single:
        if (holder := by_id[each.id].holder.run) != each.holder.run:
            originals[each.holder.run][holder] = None
    responses = _with_declared_prices(without_superseded([*by_id.values(), *sums]), stored)
    return Joined(responses, {run: list(holders) for run, holders in originals.items()})


def _merges(stored: Response) -> bool:
    """Whether reading its file again gives this response the same id."""
    return not (stored.id.startswith(LOCAL) or stored.holder.is_posted or stored.holder.is_summary)


def _earliest_first(files: Sequence[FileAccount]) -> list[int]:
    return sorted(range(len(files)), key=lambda index: (files[index].precedence, index))


def _owner(holder: Holder) -> str:
    """Names who is billed: the run, or the session for what was spent before its first run."""
    return holder.run or holder.session


def _repeated(lists: Iterable[list[str]]) -> set[str]:
    seen: set[str] = set()
    repeated: set[str] = set()
    for ids in lists:
        repeated |= seen.intersection(ids)
        seen.update(ids)
    return repeated


def _is_cut(sums: list[Response], window: Window) -> bool:
    """Whether an end of the window falls within the period of one of these sums."""
    return any(0 < end - each.time < SLOT_SECONDS for end in window if end for each in sums)


def _renamed(responses: list[Response], ids: OwnIds) -> list[Response]:
    if all(given == own for given, own in ids.items()):
        return responses
    holders = {each.holder for each in responses}
    renamed = {each: replace(each, run=ids.get(each.run, each.run)) for each in holders}
    return [replace(each, holder=renamed[each.holder]) for each in responses]


def _with_declared_prices(responses: list[Response], stored: Iterable[Response]) -> list[Response]:
    prices = {
        (_owner(each.holder), each.tariff.model): each.tariff.declared
        for each in stored
        if each.tariff.declared
    }

    def priced(each: Response) -> Response:
        price = (
            None if each.tariff.declared else prices.get((_owner(each.holder), each.tariff.model))
        )
        return replace(each, tariff=replace(each.tariff, declared=price)) if price else each

    return list(map(priced, responses)) if prices else responses


class UnnamedSubagents:
    """Finds the subagents' files of each file that the user named, to be read along with it."""

    def __init__(self, named: Iterable[Path], files: Iterable[Path]) -> None:
        self._named = set(named)
        self._files = list(files)

    def of(self, path: Path, account: FileAccount) -> list[Path]:
        """Gives the subagents' files of a named file, leaving out those that are known already."""
        found = []
        for format, session in account.sessions if path in self._named else ():
            files = SubagentFiles(path, format, session)
            if any(map(self._is_new, files.candidates())):
                found += (new := list(filter(self._is_new, files.find())))
                self._known.update(map(os.path.realpath, new))
        return found

    @cached_property
    def _known(self) -> set[str]:
        return set(map(os.path.realpath, self._files))

    def _is_new(self, path: Path) -> bool:
        return os.path.realpath(path) not in self._known


def root_sessions(holders: Iterable[Holder]) -> dict[str, str]:
    """Gives for each session the one that started it, through any subagents, or else itself."""
    holders = set(holders)
    parents = {each.session: each.parent for each in holders if each.parent}

    def root(session: str) -> str:
        seen = set()  # the agent writes the parents, so they may go round
        while session in parents and session not in seen:
            seen.add(session)
            session = parents[session]
        return session

    return {each.session: root(each.session) for each in holders}
