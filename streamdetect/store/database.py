"""The data folder: one SQLite file, one writer, synced commits that threads share."""

import shutil
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from streamdetect.errors import InputError
from streamdetect.store import reserve as reserves

FORMAT_VERSION = 2
_APPLICATION_ID = 0x53444554
_FILE = "store.sqlite"
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN")
_LEAST_ROOM = 2**20  # bytes beyond the reserve, before records are taken again
_IDLE_READERS = 8
_PAGE_BYTES = 8_192
_VACUUM_PAGES = 128

T = TypeVar("T")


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


class _FairLock:
    """A thread that takes a plain lock in a loop gets it back before any that wait for it have woken."""

    def __init__(self) -> None:
        self._lock, self._next_in_line = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next_in_line:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        _make_private(folder)
        self._folder_lock = FileLock(folder / "lock", mode=0o600, thread_local=False)
        try:
            self._folder_lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another streamdetect server is using the data folder {folder}") from None
        self._readers: list[sqlite3.Connection] = []  # those that are idle
        self._write_lock = _FairLock()
        self._waiting: list[_Waiting] = []
        self._reserve = reserves.Reserve(folder)
        self.is_full = False
        try:
            self._writer = self._with_room(self._open_for_writing, reserves.ALL)
        except BaseException:
            self._folder_lock.release()
            raise

    def keep_reserve(self) -> None:
        self._reserve.fill()
        self.is_full = self._reserve.missing > 0

    def read(self, query: str, *parameters: Any) -> list[Any]:
        """The rows of a query on what is committed. It never waits for a writer."""
        try:
            connection = self._readers.pop()
        except IndexError:
            connection = self._connect()
        try:
            return connection.execute(query, parameters).fetchall()
        finally:
            if len(self._readers) < _IDLE_READERS:
                self._readers.append(connection)
            else:
                connection.close()

    def commit(self, *writes: Write, reserve: float = reserves.SOME) -> None:
        """Return once all of `writes` are on disk, or raise with none of them stored.

        On a full disk, it may use up that share of the `reserve`.
        """
        if self.is_full and not reserve:
            self.check_room()
        if self.is_full and reserve == reserves.MOST:
            # What is in the write-ahead log needs room once more, in the main file. Many large commits in a row would
            # leave more of it than the rest of the reserve can hold.
            self._with_room(self._empty_write_ahead_log, reserve)
        self._with_room(lambda: self._commit_with_others(writes), reserve)

    def check_room(self) -> None:
        """Raise while the disk is full, which lasts until the reserve is whole again with a little to spare."""
        if self.is_full:
            with suppress(sqlite3.OperationalError):
                self._empty_write_ahead_log()
            with self._write_lock:
                _, reusable, free = self.space()
                if free >= self._reserve.missing and free + reusable >= self._reserve.missing + _LEAST_ROOM:
                    self.keep_reserve()
        if self.is_full:
            raise _disk_full()

    def release_free_pages(self, most_bytes: int) -> None:
        """Give back to the file system what deletions have freed, in steps that hold up no commit for long."""

        def vacuum() -> None:
            with self._write_lock:
                self._writer.executescript(
                    f"PRAGMA incremental_vacuum({_VACUUM_PAGES}); PRAGMA wal_checkpoint(PASSIVE);"
                )

        for _ in range(-(-min(self.space()[1], most_bytes) // (_VACUUM_PAGES * _PAGE_BYTES))):
            self._with_room(vacuum, reserves.ALL)

    def space(self) -> tuple[int, int, int]:
        """Bytes in use, bytes free inside the file, and bytes free on its disk."""
        [(size, pages, free)] = self.read("SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count")
        return size * (pages - free), size * free, shutil.disk_usage(self.folder).free

    def close(self) -> None:
        with self._write_lock:
            for connection in (*self._readers, self._writer):
                connection.close()
        self._folder_lock.release()

    def _with_room(self, action: Callable[[], T], reserve: float) -> T:
        while True:
            try:
                return action()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname not in _NO_ROOM:
                    raise
                with self._write_lock:
                    self.is_full = True
                    released = self._reserve.release(reserve)
                if hasattr(self, "_writer"):
                    with suppress(sqlite3.OperationalError):
                        self._empty_write_ahead_log()
                if not released:
                    with self._write_lock:
                        self._reserve.fill()  # before another program takes what was released in vain
                    raise _disk_full() from error

    def _empty_write_ahead_log(self) -> None:
        """Its file keeps the size that it has had, also after a commit that found no room."""
        with self._write_lock:
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _commit_with_others(self, writes: Sequence[Write]) -> None:
        """Whoever gets the lock commits for every thread that is waiting, so streams share the cost of a sync."""
        mine = _Waiting(writes)
        self._waiting.append(mine)
        with self._write_lock:
            if not mine.done:
                group = self._waiting[:]
                del self._waiting[: len(group)]
                self._commit_group(group)
        if mine.error:
            raise mine.error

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
        return sqlite3.connect(self.folder / _FILE, isolation_level=None, check_same_thread=False)

    def _open_for_writing(self) -> sqlite3.Connection:
        (self.folder / _FILE).touch(0o600)
        connection = self._connect()
        try:
            if not (version := _format_version(connection, self.folder)):
                connection.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;")
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                # The commit that fills the write-ahead log also empties it, so a short one makes for short pauses.
                "PRAGMA wal_autocheckpoint = 512; PRAGMA journal_size_limit = 33554432; PRAGMA secure_delete = FAST;"
            )
            for later in range(version + 1, FORMAT_VERSION + 1):
                changes = (files(__package__) / "formats" / f"{later}.sql").read_text()
                stamps = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {later};"
                connection.executescript(f"BEGIN; {changes} {stamps} COMMIT;")
        except BaseException:
            connection.close()
            raise
        return connection


def _disk_full() -> InputError:
    message = "the disk is full, so nothing was stored; to make room, delete a stream or give it a retention"
    return InputError(message, "disk_full", status=507)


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
        if error.sqlite_errorname in _NO_ROOM:
            raise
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
    ours = (_FILE, "lock", reserves.FILE)
    if all(path.name.startswith(ours) for path in folder.iterdir()) and folder.stat().st_mode & 0o077:
        with suppress(PermissionError):  # a mounted volume may belong to someone else
            folder.chmod(0o700)
