"""Remembers what each transcript gave, in the user's cache folder, so that it is read only once.

Each entry is a file with a checksum, which is put in place whole. One that is missing, damaged or
out of date is made again, so no command needs a lock, and a fault only costs time.
"""

import os
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

import turnwatch
from turnwatch.core.account.prices import Tariff, listed_price
from turnwatch.core.policy.schema import Policy
from turnwatch.core.quantities import DAY
from turnwatch.core.text import digest
from turnwatch.files.writing import make_private_folder
from turnwatch.offline.parallel import Failure, map_files
from turnwatch.transcripts.files import would_be_transcript
from turnwatch.transcripts.stamps import stamp_of
from turnwatch.transcripts.subagents import SubagentFiles
from turnwatch.views.report.transcripts import FileFindings, read_transcript

MAX_BYTES = 256 * 2**20
_BLOCK = 4096  # the least that an entry takes on disk


class _Entry(Struct, frozen=True, array_like=True):
    findings: FileFindings | None  # None if the file is no transcript
    subagents: str = ""  # a digest of the stamps of the files that its audit depends on


_decode = msgspec.msgpack.Decoder(_Entry).decode


class Index:
    def __init__(
        self, policy: Policy, format: str | None, jobs: int | None, cluster: str | None
    ) -> None:
        task = partial(read_transcript, policy=policy, format=format)
        self._read = partial(map_files, task, jobs=jobs, cluster=cluster)
        self._setup = digest(msgspec.json.encode(policy, order="deterministic"), format)
        self._looked_up: dict[Path, tuple[str, _Entry | None]] = {}
        self._has_grown = False

    def recognises(self, path: Path, status: os.stat_result) -> bool:
        """Whether a file in a folder is a transcript. One that is known is not opened."""
        version, entry = self._look_up(path, status)
        if entry:
            return entry.findings is not None
        if not (is_transcript := would_be_transcript(path, status)):
            self._save(path, version, _Entry(None))
        return is_transcript

    def read(self, paths: Sequence[Path]) -> Iterator[FileFindings | Failure]:
        """Gives what each file holds, in order. Only new and changed ones are read."""
        entries = [self._look_up(path) for path in paths]
        known = [entry.findings if entry else None for _, entry in entries]
        unread = [path for path, found in zip(paths, known, strict=True) if not found]
        if unread[1:]:
            listed_price(Tariff("any"), 0)  # loads the table once, and not in every worker
        fresh = self._read(unread)
        try:
            for path, (version, _), found in zip(paths, entries, known, strict=True):
                if found:
                    yield _at(str(path), found)
                    continue
                result = next(fresh)
                if not isinstance(result, Failure):
                    self._save(path, version, _Entry(result, _subagents(path, result)))
                yield result
            next(fresh, None)  # reaching the end shuts the workers down
        finally:
            self._prune()

    @cached_property
    def _folder(self) -> Path | None:
        """Returns the cache folder, or None if none can be had that only the user can open."""
        with suppress(OSError, RuntimeError):
            cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
            folder = (cache if cache.is_absolute() else Path.home() / ".cache") / "turnwatch/index"
            make_private_folder(folder)
            status = folder.stat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o077:
                return folder
        return None

    @cached_property
    def _code(self) -> str:
        """Returns a digest that changes with Python, any file of ours, or the price table."""
        prices = find_spec("genai_prices")
        folders = [*turnwatch.__path__, *((prices and prices.submodule_search_locations) or ())]
        return digest(sys.version, *(each for top in folders for each in sorted(_stamps_in(top))))

    def _file(self, folder: Path, path: Path) -> str:
        return f"{folder}/{digest(path.absolute(), self._setup)}"

    def _look_up(
        self, path: Path, status: os.stat_result | None = None
    ) -> tuple[str, _Entry | None]:
        """Gives the version of a file from before it is read, and its entry if that is current."""
        if path not in self._looked_up:
            version = entry = None
            with suppress(OSError, msgspec.MsgspecError):
                if self._folder and str(path) != "-" and (stamp := stamp_of(path, status)):
                    version = digest(self._code, self._setup, *stamp)
                    entry = _load(self._file(self._folder, path), version)
            if entry and entry.findings and entry.subagents != _subagents(path, entry.findings):
                entry = None
            self._looked_up[path] = version or "", entry
        return self._looked_up[path]

    def _save(self, path: Path, version: str, entry: _Entry) -> None:
        if not (version and self._folder):
            return
        self._has_grown = True
        file = Path(self._file(self._folder, path))
        draft = file.with_suffix(f".{os.getpid()}")
        # The agent writes the figures and the text, so they may not fit the encoding.
        with suppress(OSError, ValueError, OverflowError, msgspec.MsgspecError):
            if entry.findings:
                account = entry.findings.account.packed()
                account.responses()  # fails now, rather than in a later command
                entry = replace(entry, findings=_at("", replace(entry.findings, account=account)))
            data = zlib.compress(msgspec.msgpack.encode(entry), 1)
            with open(draft, "wb", opener=partial(os.open, mode=0o600)) as stream:
                stream.write(version.encode() + data)
            draft.replace(file)

    def _prune(self) -> None:
        """Deletes the entries that were used longest ago, beyond MAX_BYTES."""
        if not (self._has_grown and self._folder):
            return
        self._has_grown, size = False, 0
        with suppress(OSError), os.scandir(self._folder) as listing:
            entries = [(each.stat(), each.path) for each in listing]
            for status, name in sorted(entries, key=lambda each: -each[0].st_mtime):
                size += max(status.st_size, _BLOCK)
                if size > MAX_BYTES:
                    Path(name).unlink(missing_ok=True)


def _load(file: str, version: str) -> _Entry | None:
    with open(file, "rb", buffering=0) as stream, suppress(zlib.error):
        data = stream.readall()
        if data.startswith(version.encode()):
            if os.fstat(stream.fileno()).st_mtime < time.time() - DAY:
                with suppress(OSError):
                    os.utime(file)  # it is still in use
            return _decode(zlib.decompress(data[len(version) :]))  # zlib checks the checksum
    return None


def _at(path: str, findings: FileFindings) -> FileFindings:
    """Gives its runs the path as it was spelled this time."""
    records = [replace(each, run=replace(each.run, path=path)) for each in findings.records]
    return replace(findings, records=records)


def _subagents(path: Path, findings: FileFindings) -> str:
    stamps: list[object] = []
    for format, session in findings.account.sessions if findings.has_delegated else ():
        for file in SubagentFiles(path, format, session).candidates():
            with suppress(OSError):
                stamps.append(stamp_of(file))
    return digest(*stamps) if stamps else ""


def _stamps_in(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as listing:
        for each in listing:
            if not each.is_dir():
                yield each.path, (status := each.stat()).st_size, status.st_ctime_ns
            elif each.name != "__pycache__":
                yield from _stamps_in(each.path)
