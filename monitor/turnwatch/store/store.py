"""Opens the state folder's SQLite file, upgrades its format, and runs its transactions."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from platformdirs import user_state_path

from turnwatch.core.errors import StoreError
from turnwatch.store.account import StoredAccount
from turnwatch.store.cursors import Cursors, StoredSnapshots
from turnwatch.store.ledger import Ledger
from turnwatch.store.listing import Listing
from turnwatch.store.outbox import Outbox
from turnwatch.store.pruned import Pruned
from turnwatch.store.runs import Runs
from turnwatch.store.stops import Freezes, Grants
from turnwatch.store.unreported import Unreported
from turnwatch.store.write_lock import take_write_lock

FILE_NAME = "turnwatch.db"
APPLICATION_ID = int.from_bytes(b"TrnW")
FORMAT_VERSION = 3
LOCK_WAIT_SECONDS = 30.0

_SCHEMA = "".join(
    table.SCHEMA
    for table in (Ledger, Outbox, Runs, Cursors, Freezes, Grants, StoredSnapshots, Unreported)
)
_CAUSES = {
    sqlite3.SQLITE_CORRUPT: "is corrupt",
    sqlite3.SQLITE_NOTADB: "is corrupt, or is not a database",
    sqlite3.SQLITE_FULL: "cannot grow, because its disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written: its disk is full, over a limit or failing",
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: it is read-only, or another user's",
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_LOCKED: "is locked",
}


class NoStoreError(StoreError):
    """Nothing was ever recorded in this folder."""


class Store:
    """Connects to a store. With `create=False` it must exist, and opening it writes nothing."""

    def __init__(self, folder: Path | None, *, create: bool = True) -> None:
        self.folder = state_folder(folder)
        self.file = self.folder / FILE_NAME
        self._depth = 0
        self._after_commit: list[Callable[[], None]] = []
        with self.clear_errors(), clear_file_errors(self.folder):
            if create:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Closing a descriptor drops this process's locks, so never open a file in use.
                with suppress(FileExistsError):
                    os.close(os.open(self.file, os.O_CREAT | os.O_EXCL, 0o600))
            elif not self.file.exists():
                raise NoStoreError(f"there is no ledger in {self.folder}")
            self.db = self._connect(create)
            self.cursors = Cursors(self.db)
            self.freezes = Freezes(self.db)
            self.grants = Grants(self.db)
            self.ledger = Ledger(self.db)
            self.outbox = Outbox(self.db)
            self.pruned = Pruned(self.db)
            self.runs = Runs(self.db)
            self.unreported = Unreported(self.db)
            self.snapshots = StoredSnapshots(self.db)
            self.account = StoredAccount(self.db)
            try:
                self._identity = _identity(self.file)
                self._prepare(create)
            except BaseException:
                self.db.close()
                raise

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.close()
        if isinstance(error, sqlite3.Error):
            raise self._explained(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits all or nothing, under the write lock. A nested transaction can fail alone."""
        inner, callbacks = self._depth > 0, len(self._after_commit)
        with self.clear_errors():
            if inner:
                self.db.execute("SAVEPOINT inner")
            else:
                self.check_in_place()
                take_write_lock(self.db, self.file, LOCK_WAIT_SECONDS)
            self._depth += 1
            written = self.ledger.last_written
            try:
                yield
                self.db.execute("RELEASE inner" if inner else "COMMIT")
            except BaseException:
                del self._after_commit[callbacks:]
                self.ledger.last_written = written
                if inner and self.db.in_transaction:
                    self.db.execute("ROLLBACK TO inner")
                    self.db.execute("RELEASE inner")
                else:
                    self.db.rollback()
                raise
            finally:
                self._depth -= 1
            while not inner and self._after_commit:
                self._after_commit.pop(0)()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Lets all reads inside see one state of the store, without locking anyone out."""
        with self.clear_errors():
            self.db.execute("SAVEPOINT reading")
            try:
                yield
            finally:
                if self.db.in_transaction:
                    self.db.execute("RELEASE reading")

    def derive_totals(self) -> None:
        """Lets a reader list and add up a store of an earlier release, without writing to it."""
        if self._version() < FORMAT_VERSION:
            self.db.execute("PRAGMA temp_store = MEMORY")
            schema = Listing.SCHEMA + StoredAccount.SCHEMA
            self.db.executescript(schema.replace("IF NOT EXISTS ", "temp."))
            with self.snapshot():
                self.runs.derive_from_states()

    def check_in_place(self) -> None:
        """Raises StoreError if the file was deleted or replaced, which SQLite would not notice."""
        with clear_file_errors(self.folder), suppress(FileNotFoundError):
            if _identity(self.file) == self._identity:
                return
        raise StoreError(f"the store {self.file} was deleted or replaced; start turnwatch again")

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Calls this once the open transaction is on disk, and never if it is rolled back."""
        self._after_commit.append(callback)

    @contextmanager
    def clear_errors(self) -> Iterator[None]:
        """Turns what SQLite raises into a StoreError that names the cause."""
        try:
            yield
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error) -> StoreError:
        cause = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "cannot be used")
        return StoreError(f"the store {self.file} {cause} ({error})")

    def _connect(self, create: bool) -> sqlite3.Connection:
        # SQLite cannot read a WAL file in a read-only folder, unless told that nobody writes it.
        archived = not (
            create or os.access(self.folder, os.W_OK) or Path(f"{self.file}-wal").exists()
        )
        return sqlite3.connect(
            f"{self.file.as_uri()}?{'immutable=1' if archived else 'mode=rw'}",
            uri=True,
            timeout=LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )

    def _prepare(self, create: bool) -> None:
        application, version, tables = self.db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise StoreError(f"{self.file} is another program's database")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"the store {self.file} has format {version}, from a later release;"
                f" this one reads format {FORMAT_VERSION}, so upgrade turnwatch"
            )
        self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute("PRAGMA fullfsync = ON")  # on macOS, fsync alone does not reach the disk
        if create:
            self._use_wal(is_new=not tables)
            if version < FORMAT_VERSION:
                self._upgrade()
        elif not tables:
            raise NoStoreError(f"there is no ledger in {self.folder}")
        else:
            self.pruned.add_empty_stand_ins()

    def _version(self) -> int:
        return int(self.db.execute("PRAGMA user_version").fetchone()[0])

    def _upgrade(self) -> None:
        with self.transaction():
            if self._version() == FORMAT_VERSION:  # another process was quicker
                return
            for derived in ("listed", "listed_through", "spending"):
                self.db.execute(f"DROP TABLE IF EXISTS {derived}")
            for statement in _SCHEMA.split(";"):
                self.db.execute(statement)
            self.unreported.upgrade()
            self.runs.derive_from_states()
            self.db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _use_wal(self, *, is_new: bool) -> None:
        # SQLite does not wait for this lock, which processes that start together contend for.
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                if is_new:  # only then can a file be made to give its free pages back
                    self.db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self.db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def default_folder() -> Path:
    return user_state_path("turnwatch")


def state_folder(given: Path | None) -> Path:
    return (given or default_folder()).expanduser().absolute()


@contextmanager
def clear_file_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is read-only, or another user's" if isinstance(error, PermissionError) else ""
        raise StoreError(
            f"the state folder {folder} cannot be used: {reason or error.strerror}"
        ) from error


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
