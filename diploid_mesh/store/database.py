"""What the store needs from a database."""

import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = Sequence[Any]


def new_owner(role: str) -> str:
    """A name for one opening of the store. Its last part tells a process from another with the same pid."""
    return f"{role}-{os.getpid()}-{secrets.token_hex(4)}"


def next_owner(owner: str) -> str:
    """A new name for an owner whose claims are lost."""
    return f"{owner.partition('.')[0]}.{secrets.token_hex(4)}"


def is_same_process(owner: str, other: str) -> bool:
    return owner.partition(".")[0] == other.partition(".")[0]


def pid_of(owner: str) -> int:
    return int(owner.split("-")[1])


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> Sequence[Row]: ...


class Tx:
    """One transaction. Writers take turns, so a check and the write that follows it cannot be split."""

    def __init__(self, execute: Callable[[str, dict[str, Any]], Cursor], database: "Database") -> None:
        self._execute, self._database = execute, database
        self.owner = database.owner
        self.now = time.time()
        self.topics: set[str] = set()
        self.callbacks: list[Callable[[], object]] = []

    def run(self, sql: str, /, **values: Any) -> int:
        return self._execute(sql, values).rowcount

    def all(self, sql: str, /, **values: Any) -> Sequence[Row]:
        return self._execute(sql, values).fetchall()

    def one(self, sql: str, /, **values: Any) -> Row | None:
        rows = self._execute(sql, values).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, /, **values: Any) -> Any:
        rows = self._execute(sql, values).fetchall()
        return rows[0][0] if rows else None

    def living(self) -> set[str]:
        """The owners whose processes are alive."""
        return self._database.living(self)

    def announce(self, *topics: str) -> None:
        """Wake those who watch these topics, once this has committed."""
        self.topics.update(topics)

    def then(self, callback: Callable[[], object]) -> None:
        """Call `callback` on the event loop once this has committed. A transaction may be rolled back
        and run again, so every effect outside the database goes through here."""
        self.callbacks.append(callback)


class Database(ABC):
    """Blocking; each thread gets its own connection. Driver errors come out as StoreError."""

    #: Where the data is, without secrets.
    label: str
    dialect: str
    #: Column types, by the placeholder that stands for them in migrations.
    types: dict[str, str]

    @property
    @abstractmethod
    def owner(self) -> str:
        """Names this process in the claims that it holds."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Tx]:
        """A transaction that is on disk when the block ends; other processes are told of its topics."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Tx]: ...

    @abstractmethod
    def living(self, tx: Tx) -> set[str]:
        """The owners whose processes are alive."""

    @abstractmethod
    def listen(self, changed: Callable[[], None], disowned: Callable[[], None]) -> None:
        """On the running loop, call `changed` when another process has announced something, and
        `disowned` when our claims are no longer ours."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Callable[[str], Iterable[Row]]]:
        """Yields a function from a table to its rows, all as of one moment."""

    @abstractmethod
    def load(self, tx: Tx, table: str, rows: Iterable[Row], *, serial: bool) -> None:
        """Insert whole rows in bulk. With `serial`, later ones are numbered after them."""

    @abstractmethod
    def close(self) -> None: ...
