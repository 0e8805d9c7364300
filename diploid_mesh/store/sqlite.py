"""The default database: one SQLite file in WAL mode, synced at every commit."""

import asyncio
import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from diploid_mesh import files
from diploid_mesh.errors import ConfigError, StoreError
from diploid_mesh.store.database import PARAMETER, Database, Row, Tx, new_owner
from diploid_mesh.store.pipes import Pipes

log = logging.getLogger(__name__)

# Under a sender's default timeout, so that a locked store is answered with 503 and not with silence.
_BUSY_SECONDS = 5.0
# The first with ON CONFLICT. Enterprise Linux ships old versions, so our queries use nothing newer.
_OLDEST_VERSION = (3, 24)
_INCREMENTAL = 2
_QUICKLY_REWRITTEN_BYTES = 32 * 1024**2
_PAGES_PER_SLICE = 256

PIPES_FOLDER = "live"


def opening_lock(path: Path) -> FileLock:
    """SQLite's busy timeout does not cover the switch to WAL, so processes take turns at opening a store."""
    return FileLock(path.with_suffix(".lock"), timeout=30)


def _execute(connection: sqlite3.Connection, sql: str, values: dict[str, Any]) -> sqlite3.Cursor:
    """Binds by position. By name, sqlite3 hands the interpreter lock to the event loop for each value."""
    statement, names = _by_position(sql)
    return connection.execute(statement, [values[name] for name in names])


@lru_cache(maxsize=1024)
def _by_position(sql: str) -> tuple[str, list[str]]:
    return PARAMETER.sub("?", sql), PARAMETER.findall(sql)


class Sqlite(Database):
    dialect = "sqlite"
    types = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "bytewise": ""}  # noqa: RUF012

    def __init__(self, path: Path, role: str) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise ConfigError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.24 or later",
                cure="use a Python with a newer SQLite, or set store_url to a PostgreSQL database",
            )
        self.path = path
        self.label = str(path)
        self._owner = new_owner(role)
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_closed = False
        with self._translated(), opening_lock(path):
            if not path.exists():
                # We make the file so that it is private. SQLite's side files copy its mode.
                files.write_atomic(path, b"", replace=False)
                self._connection().execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._connection().execute("PRAGMA journal_mode = WAL")
            self._pipes = Pipes(path.parent / PIPES_FOLDER, self.owner)
            if role != "client":
                self._make_shrinkable()

    def _make_shrinkable(self) -> None:
        """A store of 0.2.0 must be rewritten once before it can give space back. That holds up all writers,
        so a large one is left for a start at which no other process receives."""
        connection = self._connection()
        if self._pragma("auto_vacuum") == _INCREMENTAL:
            return
        size = (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")
        others = self._pipes.visit(ring=False) - {self.owner}
        if size > _QUICKLY_REWRITTEN_BYTES and not all(owner.startswith("client") for owner in others):
            return
        try:
            if shutil.disk_usage(self.path).free < 3 * size:  # A temporary copy, the log, and some to spare.
                raise sqlite3.OperationalError("the disk is too full")
            log.info("rewriting %s once, so that it can give space back", self.path)
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.OperationalError as error:
            log.warning("%s keeps its size for now, as it could not be rewritten: %s", self.path, error)

    def _pragma(self, name: str) -> int:
        return int(self._connection().execute(f"PRAGMA {name}").fetchall()[0][0])

    @property
    def owner(self) -> str:
        return self._owner

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = sqlite3.connect(
                self.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connections.append(connection)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
            # Messages dirty the same few pages, so a rarer checkpoint has hardly more to write.
            connection.execute("PRAGMA wal_autocheckpoint = 3000")
            connection.execute("PRAGMA journal_size_limit = 16777216")  # Or the log stays at its largest.
            self._local.connection = connection
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cure = "check disk space, permissions and locks"
            if type(error) is sqlite3.DatabaseError:  # Damage. Its subclasses are the passing faults.
                cure = "restore a backup, or move it away"
            raise StoreError(f"{self.path}: {error}", cure=cure) from error

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Tx]:
        with self._translated():
            connection = self._connection()
            connection.execute(begin)
            try:
                yield Tx(partial(_execute, connection), self, time.time())
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.rollback()

    def writing(self) -> AbstractContextManager[Tx]:
        return self._transaction("BEGIN IMMEDIATE")

    def tell_others(self) -> None:
        with suppress(OSError):  # They also look every second.
            self._pipes.visit(ring=True)

    def reading(self) -> AbstractContextManager[Tx]:
        return self._transaction("BEGIN")

    def insert(self, tx: Tx, sql: str, values: dict[str, Any]) -> int:
        seq = _execute(self._connection(), sql, values).lastrowid
        assert seq is not None
        return seq

    @contextmanager
    def snapshot(self) -> Iterator[Callable[[str], Iterable[Row]]]:
        with self._translated(), closing(sqlite3.connect(self.path, _BUSY_SECONDS)) as connection:
            connection.execute("BEGIN")
            yield lambda table: connection.execute(f"SELECT * FROM {table}")

    def load(self, tx: Tx, table: str, rows: Iterable[Row], *, serial: bool) -> None:
        marks = ", ".join("?" for _ in tx.all(f"PRAGMA table_info({table})"))
        self._connection().executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def shrink(self, tx: Tx) -> bool:
        if self._pragma("auto_vacuum") != _INCREMENTAL:
            return False
        # One page at a time, since sqlite3 may not run a statement that has no columns to its end.
        for _ in range(min(self._pragma("freelist_count"), _PAGES_PER_SLICE)):
            self._connection().execute("PRAGMA incremental_vacuum(1)").close()
        return self._pragma("freelist_count") > 0

    def finish_shrinking(self) -> bool:
        """The file is cut when the log is written back. PASSIVE waits for nobody, and holds up nobody."""
        with self._translated(), closing(sqlite3.connect(self.path, _BUSY_SECONDS)) as connection:
            [(is_busy, in_log, written)] = connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return bool(written == in_log and not is_busy)

    def living(self, tx: Tx) -> set[str]:
        return self._pipes.visit(ring=False)

    def listen(self, changed: Callable[[], None], disowned: Callable[[], None]) -> None:
        def rung() -> None:
            self._pipes.drain()
            changed()

        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._pipes.fd, rung)

    def stop_listening(self) -> None:
        if self._loop:
            self._loop.remove_reader(self._pipes.fd)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._pipes.close()
        for connection in self._connections:
            connection.close()
