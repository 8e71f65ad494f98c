"""The data folder: one SQLite file, one writer, synced commits that threads share."""

import shutil
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamdetect.errors import InputError

FORMAT_VERSION = 1
_APPLICATION_ID = 0x53444554
_FILE = "store.sqlite"
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


@dataclass(slots=True)
class Transaction:
    connection: sqlite3.Connection
    after_commit: list[Callable[[], object]] = field(default_factory=list)

    def run(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        return self.connection.execute(statement, parameters)


Write = Callable[[Transaction], object]


@dataclass(slots=True)
class _Waiting:
    writes: Sequence[Write]
    done: bool = False
    error: Exception | None = None


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        _make_private(folder)
        self._folder_lock = FileLock(folder / "lock", mode=0o600, thread_local=False)
        try:
            self._folder_lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another streamdetect server is using the data folder {folder}") from None
        self._connections: list[sqlite3.Connection] = []
        self._readers = threading.local()
        self._write_lock = threading.Lock()
        self._waiting: list[_Waiting] = []
        try:
            self._writer = self._open_for_writing()
        except BaseException:
            self.close()
            raise

    def read(self, query: str, *parameters: Any) -> list[Any]:
        """The rows of a query on what is committed. It never waits for a writer."""
        if not hasattr(self._readers, "connection"):
            self._readers.connection = self._connect()
        rows: list[Any] = self._readers.connection.execute(query, parameters).fetchall()
        return rows

    def commit(self, *writes: Write) -> None:
        """Return once all of `writes` are on disk, or raise with none of them stored.

        Whoever gets the lock commits for every thread that is waiting, so streams share the cost of a sync.
        """
        mine = _Waiting(writes)
        self._waiting.append(mine)
        with self._write_lock:
            if not mine.done:
                group = self._waiting[:]
                del self._waiting[: len(group)]
                self._commit_group(group)
        if isinstance(mine.error, sqlite3.OperationalError) and mine.error.sqlite_errorname in _NO_ROOM:
            raise InputError("the disk is full, so nothing was stored", "disk_full", status=507) from mine.error
        if mine.error:
            raise mine.error

    def release_free_pages(self) -> None:
        """Give back to the file system some of what deletions have freed."""
        with self._write_lock:
            self._writer.executescript("PRAGMA incremental_vacuum(2048); PRAGMA wal_checkpoint(PASSIVE);")

    def space(self) -> tuple[int, int, int]:
        """Bytes in use, bytes free inside the file, and bytes free on its disk."""
        [(size, pages, free)] = self.read("SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count")
        return size * (pages - free), size * free, shutil.disk_usage(self.folder).free

    def close(self) -> None:
        with self._write_lock:
            for connection in reversed(self._connections):
                connection.close()
        self._folder_lock.release()

    def _commit_group(self, group: list[_Waiting]) -> None:
        transaction = Transaction(self._writer)
        try:
            transaction.run("BEGIN IMMEDIATE")
            for waiting in group:
                for write in waiting.writes:
                    write(transaction)
            transaction.run("COMMIT")
        except Exception as error:
            self._writer.rollback()
            if len(group) > 1:  # so that one stream's failure is its own
                for waiting in group:
                    self._commit_group([waiting])
            else:
                group[0].done, group[0].error = True, error
            return
        for waiting in group:
            waiting.done = True
        for action in transaction.after_commit:
            action()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.folder / _FILE, isolation_level=None, check_same_thread=False)
        self._connections.append(connection)
        return connection

    def _open_for_writing(self) -> sqlite3.Connection:
        (self.folder / _FILE).touch(0o600)
        connection = self._connect()
        is_new = _format_version(connection, self.folder) == 0
        connection.executescript(
            "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;"
            # The commit that fills the write-ahead log also empties it, so a short one makes for short pauses.
            "PRAGMA wal_autocheckpoint = 512; PRAGMA journal_size_limit = 33554432;"
        )
        if is_new:
            tables = (files(__package__) / "schema.sql").read_text()
            stamps = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
            connection.executescript(f"BEGIN; {tables} {stamps} COMMIT;")
        return connection


def back_up(folder: Path, target: Path) -> None:
    """Copy a store, which may be in use, to a new data folder."""
    if not (folder / _FILE).is_file():
        raise InputError(f"{folder} holds no streamdetect store")
    if (target / _FILE).exists():
        raise InputError(f"{target} already holds a store; name a new folder")
    _make_private(target)
    partial = target / f"{_FILE}.partial"
    partial.touch(0o600)
    try:
        with closing(sqlite3.connect(folder / _FILE)) as source, closing(sqlite3.connect(partial)) as copy:
            _format_version(source, folder)
            source.backup(copy)
        partial.replace(target / _FILE)
    except sqlite3.Error as error:
        raise InputError(f"the backup failed: {error}") from None
    finally:
        partial.unlink(missing_ok=True)


def _format_version(connection: sqlite3.Connection, folder: Path) -> int:
    try:
        application, version = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise InputError(f"cannot open the store in {folder}: {error}") from None
    if version and application != _APPLICATION_ID:
        raise InputError(f"{folder / _FILE} is not a streamdetect store")
    if version > FORMAT_VERSION:
        raise InputError(
            f"the store in {folder} has format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade streamdetect"
        )
    return int(version)


def _make_private(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # A folder with other files in it is not ours to close; our own files are private either way.
    if all(path.name.startswith((_FILE, "lock")) for path in folder.iterdir()) and folder.stat().st_mode & 0o077:
        with suppress(PermissionError):  # a mounted volume may belong to someone else
            folder.chmod(0o700)
