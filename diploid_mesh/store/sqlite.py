"""The default database: one SQLite file in WAL mode, synced at every commit."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from diploid_mesh import files
from diploid_mesh.errors import StoreError
from diploid_mesh.store.database import Database, Row, Tx, new_owner
from diploid_mesh.store.pipes import Pipes

# Under a sender's default timeout, so that a locked store is answered with 503 and not with silence.
_BUSY_SECONDS = 5.0


class Sqlite(Database):
    dialect = "sqlite"
    types = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "bytewise": ""}  # noqa: RUF012

    def __init__(self, path: Path, role: str) -> None:
        self.path = path
        self.label = str(path)
        self._owner = new_owner(role)
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        # SQLite's busy timeout does not cover the switch to WAL, so processes take turns here.
        with self._translated(), FileLock(path.with_suffix(".lock"), timeout=30):
            if not path.exists():
                files.write_atomic(
                    path, b"", replace=False
                )  # Private, and SQLite's side files copy its mode.
            self._connection().execute("PRAGMA journal_mode = WAL")
            self._pipes = Pipes(path.parent / "live", self.owner)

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
            self._local.connection = connection
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            damaged = type(error) is sqlite3.DatabaseError  # Its subclasses are the passing faults.
            cure = (
                "restore a backup, or move it away" if damaged else "check disk space, permissions and locks"
            )
            raise StoreError(f"{self.path}: {error}", cure=cure) from error

    @contextmanager
    def writing(self) -> Iterator[Tx]:
        with self._translated():
            connection = self._connection()
            connection.execute("BEGIN IMMEDIATE")
            try:
                tx = Tx(connection.execute, self)
                yield tx
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.rollback()
        if tx.topics:
            with suppress(OSError):  # It has committed. The others also look every second.
                self._pipes.visit(ring=True)

    @contextmanager
    def reading(self) -> Iterator[Tx]:
        with self._translated():
            yield Tx(self._connection().execute, self)

    @contextmanager
    def snapshot(self) -> Iterator[Callable[[str], Iterable[Row]]]:
        with self._translated(), closing(sqlite3.connect(self.path, _BUSY_SECONDS)) as connection:
            connection.execute("BEGIN")
            yield lambda table: connection.execute(f"SELECT * FROM {table}")

    def load(self, tx: Tx, table: str, rows: Iterable[Row], *, serial: bool) -> None:
        marks = ", ".join("?" for _ in tx.all(f"PRAGMA table_info({table})"))
        self._connection().executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def living(self, tx: Tx) -> set[str]:
        return self._pipes.visit(ring=False)

    def listen(self, changed: Callable[[], None], disowned: Callable[[], None]) -> None:
        def rung() -> None:
            self._pipes.drain()
            changed()

        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._pipes.fd, rung)

    def close(self) -> None:
        if self._loop:
            self._loop.remove_reader(self._pipes.fd)
        self._pipes.close()
        for connection in self._connections:
            connection.close()
